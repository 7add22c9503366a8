"""Python layers. Ours have tensor forms, so that a GPU never waits for numpy; a user's run as written."""

import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from d2c.caffe.prototxt import layer_settings
from d2c.caffe.schema import TEST, TRAIN, Message
from d2c.engines.torch.layers import Context, Operation, plain
from d2c.errors import UserError
from python_layers.common import Array
from python_layers.stopping import RANK_STATE_SIZE, STEPS, STOPPED, Patience, observe_rank_loss


def _labels_up_to(layer: Message, like: Tensor) -> Tensor:
    return torch.arange(1, layer_settings(layer)["size"] + 1, device=like.device)


def cumulative_signal(context: Context, layer: Message, labels: Tensor) -> Operation:
    steps = _labels_up_to(layer, labels)
    return lambda labels: (steps <= labels.view(-1, 1)).float()


def label_distribution(context: Context, layer: Message, labels: Tensor) -> Operation:
    steps, sigma = _labels_up_to(layer, labels), layer_settings(layer)["sigma"]
    return lambda labels: (-0.5 * ((steps - labels.view(-1, 1)) / sigma) ** 2).softmax(1)


def rank_loss(scores: Tensor, ages: Tensor) -> Tensor:
    (first, second), (first_age, second_age) = scores.reshape(2, -1), ages.reshape(2, -1)
    return F.binary_cross_entropy_with_logits(first - second, (torch.sign(first_age - second_age) + 1) / 2)


OURS: dict[str, Callable[..., Operation]] = {
    "CumulativeSignal": cumulative_signal,
    "KLLoss": plain(lambda logits, target: F.kl_div(logits.log_softmax(1), target, reduction="batchmean")),
    "L1Loss": plain(lambda x, y: (x - y.view_as(x)).abs().sum() / len(x)),
    "LabelDistribution": label_distribution,
    "RankLoss": plain(rank_loss),
}


class RankStop:
    """Feeds the shared stopping rule. Losses wait on the device until a window ends."""

    def __init__(self, context: Context, layer: Message) -> None:
        self.rule, self.top = Patience(**layer_settings(layer)), layer.top[0]
        (self.blob,) = context.parameters.of(layer, [(RANK_STATE_SIZE,)], [0], state=True)
        self.state = self.blob.cpu().numpy().copy()
        self.waiting: list[Tensor] = []

    @property
    def stopped(self) -> bool:
        return bool(self.state[STOPPED])

    def observe(self, loss: Tensor) -> None:
        self.waiting.append(loss.detach())
        if (int(self.state[STEPS]) + len(self.waiting)) % self.rule.window == 0:
            self.settle()

    def settle(self) -> None:
        for loss in torch.stack(self.waiting).tolist() if self.waiting else []:
            observe_rank_loss(self.rule, self.state, loss)
        self.waiting.clear()
        self.blob.copy_(torch.from_numpy(self.state))


class _Blob:
    def __init__(self, data: Array) -> None:
        self.data, self.diff = data, np.zeros_like(data)

    def reshape(self, *shape: int) -> None:
        if shape != self.data.shape:
            self.data, self.diff = np.zeros(shape, np.float32), np.zeros(shape, np.float32)


class _ThroughNumpy(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layer: Any, tops: list[_Blob], *inputs: Tensor) -> tuple[Tensor, ...]:
        bottoms = [_Blob(x.detach().float().cpu().contiguous().numpy()) for x in inputs]
        layer.reshape(bottoms, tops)
        layer.forward(bottoms, tops)
        context.call = (layer, tops, bottoms, inputs[0].device)
        return tuple(torch.tensor(top.data, device=inputs[0].device) for top in tops)

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        layer, tops, bottoms, device = context.call
        for top, slope in zip(tops, slopes, strict=True):
            top.diff[...] = slope.cpu().numpy()
        layer.backward(tops, list(context.needs_input_grad[2:]), bottoms)
        return None, None, *(torch.from_numpy(bottom.diff).to(device) for bottom in bottoms)


def users_layer(context: Context, layer: Message, folders: tuple[Path, ...], *inputs: Tensor) -> Operation:
    fields = layer.python_param
    spec = PathFinder.find_spec(fields.module, [*map(str, folders), *sys.path])
    if spec is None or spec.loader is None:
        raise UserError(f"layer {layer.name}: no module {fields.module} in {', '.join(map(str, folders))}")
    tops = [_Blob(np.zeros(0, np.float32)) for _ in layer.top]
    try:
        spec.loader.exec_module(module := module_from_spec(spec))
        instance = getattr(module, fields.layer)()
        instance.param_str, instance.phase = fields.param_str, TRAIN if context.training else TEST
        instance.setup([_Blob(x.cpu().numpy()) for x in inputs], tops)
    except Exception as error:
        raise UserError(
            f"layer {layer.name} failed to load ({type(error).__name__}: {error}). On the PyTorch engine a layer must "
            "derive from python_layers.base.Layer, import no caffe and keep no blobs."
        ) from error

    def run(*inputs: Tensor) -> Any:
        try:
            return _ThroughNumpy.apply(instance, tops, *inputs)  # type: ignore[no-untyped-call]
        except Exception as error:
            raise UserError(f"layer {layer.name} failed: {type(error).__name__}: {error}") from error

    return run
