"""Starting weights under which rounding cannot change the path of the first batch's gradient.

An activation within rounding of 0, or of its pooling window's maximum, gets a gradient on one engine and not on the
other. That says nothing about either. These weights are found in float64, without a look at any engine's result.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from d2c.caffe.schema import MAX, Message
from d2c.caffe.weights import Weights
from d2c.engines.torch.context import Context
from d2c.engines.torch.net import TorchNet
from d2c.engines.torch.parameters import Parameters
from d2c.engines.torch.solver import Solver
from python_layers.common import Array

_NEAR_TIE = 5e-6


def _shift_off_the_kink(x: Tensor) -> Tensor:
    """Per channel, the shift that puts 0 in the widest gap among the activations nearest to it."""
    channels = x.transpose(0, 1).flatten(1)
    nearest = channels.gather(1, channels.abs().topk(min(16, channels.shape[1]), largest=False).indices).sort(1).values
    widest = nearest.diff(dim=1).argmax(1, keepdim=True)
    return -(nearest.gather(1, widest) + nearest.gather(1, widest + 1))[:, 0] / 2


def _channels_with_near_ties(x: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
    windows = F.pad(x, (padding, padding + stride - 1) * 2).unfold(2, kernel, stride).unfold(3, kernel, stride)
    first, second = windows.flatten(4).topk(2).values.unbind(4)
    return ((first != second) & (first - second < _NEAR_TIE * x.std())).any(3).any(2).any(0)


class _Adjuster(TorchFunctionMode):
    """During a forward pass, shifts the bias before each ReLU and disturbs the kernels behind each near tie."""

    def __init__(self, biases: list[Array], kernels: list[Array], random: np.random.Generator) -> None:
        super().__init__()
        self.biases, self.kernels, self.random, self.ties = iter(biases), iter(kernels), random, 0

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function in (F.relu, torch.relu_, F.leaky_relu):
            x, *rest = arguments
            shift, bias = _shift_off_the_kink(x), next(self.biases)
            bias += shift.numpy()
            arguments = (x + shift.view(-1, *[1] * (x.dim() - 2)), *rest)
        elif function.__name__ == "max_pool2d":
            tied, kernels = (
                _channels_with_near_ties(arguments[0], arguments[1], options["stride"], options["padding"]).numpy(),
                next(self.kernels),
            )
            if not self.ties:  # later pools will see other values anyway
                kernels[tied] *= self.random.normal(1, 0.01, kernels[tied].shape)
                self.ties = int(tied.sum())
        return function(*arguments, **options or {})


def _feeding_blobs(layers: Sequence[Message], weights: Weights) -> tuple[list[Array], list[Array]]:
    """In the order of the net: the bias behind each ReLU, and the kernels behind each max pooling."""
    biases, kernels = [], []
    bias_of: dict[str, Any] = {}
    kernels_of: dict[str, Any] = {}
    for layer in (layer for layer in layers if layer.bottom and layer.top):
        bottom, top, blobs = layer.bottom[-1], layer.top[0], weights.get(layer.name, [])
        if layer.type == "ReLU":
            biases.append(bias_of[bottom])
        elif layer.type == "Pooling" and layer.pooling_param.pool == MAX:
            kernels.append(kernels_of[bottom])
        bias_of[top] = blobs[1] if len(blobs) == 2 else bias_of.get(bottom)
        kernels_of[top] = blobs[0] if layer.type == "Convolution" else kernels_of.get(bottom)
    return biases, kernels


def clear_weights(solver: Solver) -> Weights:
    """The freshly filled weights of a PyTorch solver, moved a little."""
    filled = {name: [b.detach().double().numpy() for b in blobs] for name, blobs in solver.parameters.by_layer.items()}
    inputs = {name: x.double() for name, x in solver.feed.batch(*solver.feed.batches.training(0)).items()}
    parameters = Parameters(filled, torch.device("cpu"))
    net = TorchNet(solver.net.layers, inputs, Context(parameters, True, "plain", torch.float64), solver.net.folders)
    # Views of the net's own tensors, so that each pass sees what the last one changed.
    weights = {name: [blob.detach().numpy() for blob in blobs] for name, blobs in parameters.by_layer.items()}
    random = np.random.default_rng(0)
    for _ in range(30):
        with torch.no_grad(), _Adjuster(*_feeding_blobs(solver.net.layers, weights), random) as adjuster:
            net.forward(inputs, [])
        if not adjuster.ties:
            return weights
    raise RuntimeError("the near ties in pooling windows did not go away")
