"""Which profile a net has. It is read from the net itself, since any net can train on any dataset."""

from d2c.caffe.schema import Message
from d2c.nets.builder import Net
from d2c.nets.trunks import TRUNKS

CUSTOM = "custom"


def _geometry(net: Message) -> set[tuple[object, ...]]:
    shapes: set[tuple[object, ...]] = set()
    for layer in net.layer:
        conv = layer.convolution_param
        if width := conv.num_output or layer.inner_product_param.num_output:
            shapes.add((layer.name, width, tuple(conv.kernel_size), tuple(conv.stride), conv.group))
    return shapes


def profile_of(net: Message, crop: int) -> str:
    """The profile whose input size and trunk the net has, or "custom" after a change to either."""
    trunk_name = net.name.rpartition(" on ")[2]
    for profile, trunk in TRUNKS.get(trunk_name, {}).items():
        if trunk.input.crop == crop:
            original = Net(trunk_name, crop, trunk.msra, trunk.dropout)
            trunk.build(original)
            if _geometry(original.proto) <= _geometry(net):
                return profile
    return CUSTOM
