"""A deploy net with its weights, for prediction and for export."""

from pathlib import Path

import torch
from torch import Tensor

from d2c.caffe.prototxt import is_python
from d2c.caffe.schema import Message
from d2c.caffe.weights import read_weights
from d2c.engines.torch.context import Context, Tuning
from d2c.engines.torch.gpu import exact_arithmetic
from d2c.engines.torch.net import TorchNet
from d2c.engines.torch.parameters import Parameters
from d2c.errors import UserError
from d2c.nets.deploy import outputs_of
from python_layers.common import Array


class TorchForward:
    def __init__(
        self, net: Message, weights: Path, device: torch.device, folders: tuple[Path, ...], tuning: Tuning
    ) -> None:
        first, *layers = net.layer
        self.input, self.outputs, self.device = first.top[0], outputs_of(net), device
        self.parameters = Parameters(read_weights(weights), device)
        example = {self.input: torch.zeros(*first.input_param.shape[0].dim, device=device)}
        with exact_arithmetic(device):
            self.net = TorchNet(layers, example, Context(self.parameters, False, tuning), folders)
        for parameter in self.parameters.in_order:
            parameter.tensor.requires_grad_(False)

    def __call__(self, images: Array) -> dict[str, Array]:
        batch = torch.from_numpy(images).to(self.device, memory_format=torch.channels_last)
        with torch.no_grad(), exact_arithmetic(self.device):
            outputs = self.net.forward({self.input: batch}, self.outputs)
        return {name: blob.cpu().numpy() for name, blob in outputs.items()}

    def close(self) -> None:
        """The weights are freed with this object."""


class Traceable(torch.nn.Module):
    """The same net in stock PyTorch operations alone, which is all that ONNX can hold."""

    def __init__(self, net: Message, weights: Path) -> None:
        super().__init__()
        if python := [
            layer.name for layer in net.layer if layer.type == "Python" and not is_python(layer, "Expectation")
        ]:
            raise UserError(f"the model predicts through the Python layer {python[0]}, which ONNX cannot hold")
        self.loaded = TorchForward(net, weights, torch.device("cpu"), (), "plain")

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.loaded.net.forward({self.loaded.input: images}, self.loaded.outputs).values())
