"""Each CPU form of a layer beside the stock operations that it replaces: python benchmarks/kernels.py"""

from collections.abc import Callable
from functools import partial

import torch
from common import median_seconds, report
from torch import Tensor

from d2c.engines.torch.context import Context, Tuning
from d2c.engines.torch.net import TorchNet
from d2c.engines.torch.parameters import Parameters
from d2c.machine import keep_freed_memory
from d2c.nets.builder import Net

# The shape of the input, and the layers on it.
CASES: dict[str, tuple[tuple[int, ...], Callable[[Net], str]]] = {
    "ReLU, LRN and pool1": ((64, 96, 55, 55), lambda net: net.max_pool("y", net.lrn("norm", net.relu("data")))),
    "ReLU and pool5": ((64, 256, 13, 13), lambda net: net.max_pool("y", net.relu("data"))),
    "conv1": ((64, 3, 227, 227), lambda net: net.conv("y", "data", 96, 11, 4, pad=0)),
    "conv3": ((64, 256, 13, 13), lambda net: net.conv("y", "data", 384, 3)),
    "the small profile's conv3": ((64, 96, 5, 5), lambda net: net.conv("y", "data", 128, 3)),
    "conv2": ((64, 96, 27, 27), lambda net: net.conv("y", "data", 256, 5, group=2)),
    "conv3 on a 3x3 map as one product": ((16, 256, 3, 3), lambda net: net.conv("y", "data", 384, 3)),
    "fc6": ((64, 256, 6, 6), lambda net: net.fc("y", "data", 4096)),
}


def forward_backward(net: TorchNet, x: Tensor) -> None:
    y = net.forward({"data": x}, ["y"])["y"]
    tensors = [x, *(parameter.tensor for parameter in net.context.parameters.in_order)]
    torch.autograd.grad(y, [tensor for tensor in tensors if tensor.requires_grad], y.detach())


def main() -> None:
    keep_freed_memory()
    tunings: tuple[Tuning, ...] = ("cpu", "plain")
    for dtype in (torch.float32, torch.bfloat16):
        for name, (shape, add_layers) in CASES.items():
            add_layers(layers := Net(name, shape[2], msra=True, dropout=0))
            x = torch.randn(shape).to(dtype, memory_format=torch.channels_last)
            x.requires_grad_(shape[1] > 3)  # images need no gradient
            sides = {}
            for tuning in tunings:
                context = Context(Parameters({}, torch.device("cpu")), True, tuning, dtype)
                net = TorchNet(list(layers.proto.layer), {"data": x[:2].detach()}, context, ())
                sides[str(tuning)] = partial(forward_backward, net, x)
                sides[tuning]()
            report(f"{name}, {dtype}", median_seconds(sides, rounds=5))


if __name__ == "__main__":
    main()
