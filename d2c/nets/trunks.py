"""Trunks turn `data` into features. A new one is a function and an entry in TRUNKS."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from d2c.errors import UserError, look_up
from d2c.nets.builder import Net
from d2c.nets.user_files import is_user_file, load_definition
from python_layers.preprocess import InputSpec


@dataclass(frozen=True)
class Features:
    last: str
    tap: str  # the maps before the last stage, for the rank branch
    hidden_width: int  # of the rank branch's fully connected layers


@dataclass(frozen=True)
class Trunk:
    """A function that builds a trunk, and what it declares to the resolver of specs."""

    build: Callable[[Net], Features]
    input: InputSpec
    dropout: float = 0.5  # on each hidden layer, the head's too
    msra: bool = True
    pretrained: str | None = None  # a model on the Hugging Face hub


def alexnet(net: Net) -> Features:
    """bvlc_alexnet: D2C's root net (Figure 6)."""
    x = net.relu(net.conv("conv1", "data", 96, 11, stride=4, pad=0))
    x = net.max_pool("pool1", net.lrn("norm1", x))
    x = net.relu(net.conv("conv2", x, 256, 5, group=2, bias=0.1))
    x = net.max_pool("pool2", net.lrn("norm2", x))
    return _alexnet_top(net, x, 384, 256, 4096)


def small_alexnet(net: Net) -> Features:
    x = net.max_pool("pool1", net.relu(net.conv("conv1", "data", 32, 7, stride=3, pad=0)))
    x = net.max_pool("pool2", net.relu(net.conv("conv2", x, 96, 5, group=2)))
    return _alexnet_top(net, x, 128, 96, 512)


def _alexnet_top(net: Net, x: str, middle: int, last: int, hidden: int) -> Features:
    x = net.relu(net.conv("conv3", x, middle, 3))
    conv4 = net.relu(net.conv("conv4", x, middle, 3, group=2, bias=0.1))
    x = net.max_pool("pool5", net.relu(net.conv("conv5", conv4, last, 3, group=2, bias=0.1)))
    return Features(net.hidden("fc7", net.hidden("fc6", x, hidden), hidden), conv4, hidden)


def vgg16(net: Net, width: int, hidden: int) -> Features:
    x = tap = "data"
    for stage, (convs, factor) in enumerate([(2, 1), (2, 2), (3, 4), (3, 8), (3, 8)], 1):
        tap = x
        for conv in range(1, convs + 1):
            x = net.relu(net.conv(f"conv{stage}_{conv}", x, width * factor, 3))
        x = net.max_pool(f"pool{stage}", x, kernel=2)
    return Features(net.hidden("fc7", net.hidden("fc6", x, hidden), hidden), tap, hidden)


def _conv_norm(
    net: Net, conv: str, norm: str, x: str, width: int, kernel: int, stride: int = 1, gain: float = 1
) -> str:
    return net.batch_norm(norm, net.conv(conv, x, width, kernel, stride, bias=None), gain)


def resnet(net: Net, blocks: tuple[int, ...], width: int, hidden: int, bottleneck: bool, timm: bool) -> Features:
    """He et al.'s layout, or timm's, which pads the pool and strides in the 3x3. Layers have timm's names."""
    conv_norm = partial(_conv_norm, net)
    x = tap = net.max_pool("pool1", net.relu(conv_norm("conv1", "bn1", "data", width, 7, 2)), pad=int(timm))
    for stage, count in enumerate(blocks):
        tap, inner = x, width * 2**stage
        for block in range(count):
            name, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
            plan = [(inner, 3, stride), (inner, 3, 1)]
            if bottleneck:
                plan = [
                    (inner, 1, 1 if timm else stride),
                    (inner, 3, stride if timm else 1),
                    (4 * inner, 1, 1),
                ]
            y = x
            for index, shape in enumerate(plan[:-1], 1):
                y = net.relu(conv_norm(f"{name}.conv{index}", f"{name}.bn{index}", y, *shape))
            # With 50 blocks of gain 1 the first steps diverge.
            y = conv_norm(f"{name}.conv{len(plan)}", f"{name}.bn{len(plan)}", y, *plan[-1], gain=0.1)
            if not block and (stage or bottleneck):
                x = conv_norm(f"{name}.downsample.0", f"{name}.downsample.1", x, plan[-1][0], 1, stride)
            x = net.relu(net.add("Eltwise", name, [x, y]))
    return Features(net.global_pool("features", x), tap, hidden)


def clip_resnet50(net: Net) -> Features:
    """CLIP's ResNet (Radford et al.) without its attention pool. It averages where others stride."""

    conv_norm = partial(_conv_norm, net)

    def stage(number: int, x: str, blocks: int) -> str:
        inner = 32 * 2**number
        for block in range(blocks):
            name = f"layer{number}.{block}"
            y = net.relu(conv_norm(f"{name}.conv1", f"{name}.bn1", x, inner, 1))
            y = net.relu(conv_norm(f"{name}.conv2", f"{name}.bn2", y, inner, 3))
            if number > 1 and not block:
                x, y = net.halve(f"{name}.downsample.pool", x), net.halve(f"{name}.pool", y)
            y = conv_norm(f"{name}.conv3", f"{name}.bn3", y, 4 * inner, 1, gain=0.1)
            if not block:
                x = conv_norm(f"{name}.downsample.0", f"{name}.downsample.1", x, 4 * inner, 1)
            x = net.relu(net.add("Eltwise", name, [x, y]))
        return x

    # The first layers see edges and colours, which faces share with all else. Not learning them saves much time.
    with net.frozen() if net.pretrained else nullcontext():
        x = "data"
        for index, (width, stride) in enumerate([(32, 2), (32, 1), (64, 1)], 1):
            x = net.relu(conv_norm(f"conv{index}", f"bn{index}", x, width, 3, stride))
        x = stage(1, net.halve("pool1", x), 3)
    tap = stage(3, stage(2, x, 4), 6)
    return Features(net.global_pool("features", stage(4, tap, 3)), tap, 256)


def wrn16(net: Net, widen: int, hidden: int) -> Features:
    """Zagoruyko and Komodakis: three stages of two pre-activation blocks."""
    x = tap = net.conv("conv1", "data", 16, 3, bias=None)
    for stage in range(3):
        tap, width = x, 16 * widen * 2**stage
        for block in range(2):
            name, stride = f"stage{stage + 1}.{block}", 2 if stage and not block else 1
            active = net.relu(net.batch_norm(f"{name}.bn1", x))
            y = net.relu(net.batch_norm(f"{name}.bn2", net.conv(f"{name}.conv1", active, width, 3, stride, bias=None)))
            y = net.conv(f"{name}.conv2", y, width, 3, bias=None)
            if not block:
                x = net.conv(f"{name}.shortcut", active, width, 1, stride, bias=None)
            x = net.add("Eltwise", name, [x, y])
    return Features(net.global_pool("features", net.relu(net.batch_norm("bn_last", x))), tap, hidden)


# On 512 units, a ratio of 0.1 adds about the noise that 0.5 does on the papers' 4096.
_NARROW_DROPOUT = 0.1


def _ito(side: int) -> InputSpec:
    return InputSpec(side, side, standardise=True)


def _pretrained(name: str, blocks: tuple[int, ...], bottleneck: bool) -> dict[str, Trunk]:
    # conv1's output must be odd (crop = 4n + 2), or Caffe's pooling rounds up where the original rounds down.
    build = partial(resnet, blocks=blocks, width=64, hidden=256, bottleneck=bottleneck, timm=True)
    mean, std = (103.53, 116.28, 123.675), (57.375, 57.12, 58.395)  # ImageNet's, BGR on 0..255
    return {
        profile: Trunk(
            build, InputSpec(size, crop, False, mean, std), _NARROW_DROPOUT, pretrained=f"timm/{name}.a1_in1k"
        )
        for profile, size, crop in (("paper", 102, 94), ("small", 72, 62))
    }


CLIP_MEAN, CLIP_STD = (104.094, 116.746, 122.771), (70.323, 66.632, 68.501)  # BGR on 0..255


def _clip(size: int, crop: int) -> Trunk:
    spec = InputSpec(size, crop, False, CLIP_MEAN, CLIP_STD)
    return Trunk(clip_resnet50, spec, _NARROW_DROPOUT, pretrained="timm/resnet50_clip.openai")


_resnet152 = partial(resnet, blocks=(3, 8, 36, 3), bottleneck=True, timm=False)

TRUNKS = {
    "alexnet": {
        "paper": Trunk(alexnet, InputSpec(256, 227), msra=False),
        # msra fillers expect inputs of about unit variance, and diverge on 0..255.
        "small": Trunk(small_alexnet, InputSpec(72, 64, std=(64, 64, 64)), _NARROW_DROPOUT),
    },
    "alexnet64": {
        "paper": Trunk(alexnet, _ito(64)),
        "small": Trunk(small_alexnet, _ito(64), _NARROW_DROPOUT),
    },
    "vgg16": {
        "paper": Trunk(partial(vgg16, width=64, hidden=4096), _ito(64)),
        "small": Trunk(partial(vgg16, width=16, hidden=512), _ito(32), _NARROW_DROPOUT),
    },
    "resnet152": {
        "paper": Trunk(partial(_resnet152, width=64, hidden=4096), _ito(64)),
        "small": Trunk(partial(_resnet152, width=8, hidden=512), _ito(32), _NARROW_DROPOUT),
    },
    "wrn16_8": {
        "paper": Trunk(partial(wrn16, widen=8, hidden=4096), _ito(64)),
        "small": Trunk(partial(wrn16, widen=1, hidden=512), _ito(32), _NARROW_DROPOUT),
    },
    "resnet18": _pretrained("resnet18", (2, 2, 2, 2), bottleneck=False),
    "resnet50": _pretrained("resnet50", (3, 4, 6, 3), bottleneck=True),
    "clip_resnet50": {"paper": _clip(104, 96), "small": _clip(72, 64)},
}


def find_trunk(name: str, profile: str) -> Trunk:
    """A trunk of ours, or the TRUNK that a user's file defines for both profiles."""
    if not is_user_file(name):
        return look_up(TRUNKS, name, "trunk")[profile]
    trunk = load_definition(name, "TRUNK")
    if not isinstance(trunk, Trunk):
        raise UserError(f"{name} must define TRUNK = Trunk(...); see examples/my_trunk.py")
    return trunk
