"""A net's blobs, created in Caffe's order so that a solverstate's history lines up with them."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from d2c.caffe.schema import Message
from d2c.caffe.weights import Weights
from d2c.errors import UserError
from python_layers.common import Array


@dataclass(frozen=True)
class Parameter:
    tensor: torch.Tensor
    lr_mult: float
    decay_mult: float


def _filled(shape: tuple[int, ...], filler: Message | float) -> torch.Tensor:
    if isinstance(filler, float | int):
        return torch.full(shape, float(filler))
    fan_in = math.prod(shape[1:])
    match filler.type:
        case "constant":
            return torch.full(shape, filler.value)
        case "gaussian":
            return torch.empty(shape).normal_(filler.mean, filler.std)
        case "msra":
            return torch.empty(shape).normal_(0, math.sqrt(2 / fan_in))
        case "xavier":
            return torch.empty(shape).uniform_(-math.sqrt(3 / fan_in), math.sqrt(3 / fan_in))
    raise UserError(f"the PyTorch engine has no filler {filler.type!r}")


class Parameters:
    """Shared by the training net and the validation net, which Caffe matches by layer name."""

    def __init__(self, start: Weights, device: torch.device) -> None:
        self.start, self.device = start, device
        self.by_layer: dict[str, list[torch.Tensor]] = {}
        self.in_order: list[Parameter] = []
        self._shared: dict[str, torch.Tensor] = {}

    def of(
        self, layer: Message, shapes: list[tuple[int, ...]], fillers: list[Message | float], state: bool = False
    ) -> list[torch.Tensor]:
        """A layer's blobs, from the starting weights or else the fillers. The solver leaves `state` blobs alone."""
        return self._create(layer, shapes, fillers, state, self.device)

    def counters(self, layer: Message, sizes: list[int]) -> list[Array]:
        """State that Python keeps and a snapshot carries. It stays on the CPU, so that reading it is free."""
        tensors = self._create(layer, [(size,) for size in sizes], [0] * len(sizes), True, torch.device("cpu"))
        return [tensor.numpy() for tensor in tensors]

    def _create(
        self,
        layer: Message,
        shapes: list[tuple[int, ...]],
        fillers: list[Message | float],
        state: bool,
        device: torch.device,
    ) -> list[torch.Tensor]:
        if layer.name in self.by_layer:
            return self.by_layer[layer.name]
        given = self.start.pop(layer.name, None)
        if given is not None and [blob.size for blob in given] != [math.prod(shape) for shape in shapes]:
            raise UserError(f"layer {layer.name} has blobs {shapes}, but its weights have {[b.shape for b in given]}")
        tensors = self.by_layer[layer.name] = []
        for index, (shape, filler) in enumerate(zip(shapes, fillers, strict=True)):
            spec = layer.param[index] if index < len(layer.param) else type(layer)().param.add()
            if spec.name in self._shared:
                tensors.append(self._shared[spec.name])
                continue
            tensor = (
                _filled(shape, filler) if given is None else torch.from_numpy(np.array(given[index])).reshape(shape)
            )
            layout = torch.channels_last if len(shape) == 4 else torch.contiguous_format
            tensor = tensor.to(device, memory_format=layout).requires_grad_(not state and spec.lr_mult != 0)
            if spec.name:
                self._shared[spec.name] = tensor
            self.in_order.append(Parameter(tensor, 0 if state else spec.lr_mult, spec.decay_mult))
            tensors.append(tensor)
        return tensors
