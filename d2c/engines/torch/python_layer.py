"""Runs Caffe's Python layers, ours and the user's, from their own source."""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from d2c.caffe.prototxt import layer_settings
from d2c.caffe.schema import TEST, TRAIN, Message
from d2c.engines.torch.context import Operation
from d2c.errors import UserError
from python_layers.base import Loss, Signal
from python_layers.common import Array


class _TensorFunctions:
    """A portable layer's `xp`: PyTorch's functions, making any new tensor on the layer's device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def __getattr__(self, name: str) -> Any:
        function = getattr(torch, name)
        if name not in ("arange", "linspace", "zeros", "ones", "full", "eye"):
            return function
        return lambda *arguments, **options: function(*arguments, device=self._device, **options)


class _GivenGradient(torch.autograd.Function):
    """A loss whose `compute` states its own gradient."""

    @staticmethod
    def forward(context: Any, layer: Loss, predicted: Any, target: Any) -> Tensor:
        value, context.gradient = layer.compute(predicted.detach(), layer.shaped_target(predicted, target.detach()))
        return torch.as_tensor(value)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[None, Tensor, None]:
        return None, torch.as_tensor(context.gradient) * slope, None


class _Blob:
    """As much of pycaffe's blob as a layer uses."""

    def __init__(self, data: Array) -> None:
        self.data, self.diff = data, np.zeros_like(data)

    def reshape(self, *shape: int) -> None:
        if shape != self.data.shape:
            self.data, self.diff = np.zeros(shape, np.float32), np.zeros(shape, np.float32)


class _ThroughNumpy(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layer: Any, tops: list[_Blob], *inputs: Tensor) -> tuple[Tensor, ...]:
        bottoms = [_Blob(x.detach().cpu().contiguous().numpy()) for x in inputs]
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


def _load_module(name: str, folders: tuple[Path, ...]) -> Any:
    """A user's module is read anew each time, as two runs may each have their own of one name."""
    if name.startswith("python_layers."):
        return import_module(name)
    spec = PathFinder.find_spec(name, [*map(str, folders), *sys.path])
    if spec is None or spec.loader is None:
        raise ImportError(f"no module {name} in {', '.join(map(str, folders))}")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class PythonLayer:
    """A layer's tensor operation. A portable one stays on the device; any other goes through numpy."""

    def __init__(self, layer: Message, training: bool, folders: tuple[Path, ...], inputs: list[Tensor]) -> None:
        self.name, fields = layer.name, layer.python_param
        self.tops = [_Blob(np.zeros(0, np.float32)) for _ in layer.top]
        try:
            layer_class = getattr(_load_module(fields.module, folders), fields.layer)
            self.portable: bool = vars(layer_class).get("portable", False)
            self.instance = layer_class()
            self.instance.param_str, self.instance.phase = fields.param_str, TRAIN if training else TEST
            if self.portable:
                self.instance.xp = _TensorFunctions(inputs[0].device)
                self.instance.configure(**layer_settings(layer))
            else:
                self.instance.setup([_Blob(x.cpu().numpy()) for x in inputs], self.tops)
        except Exception as error:
            raise UserError(
                f"layer {layer.name} failed to load ({type(error).__name__}: {error}). On the PyTorch engine a layer "
                "must derive from python_layers.base.Layer, import no caffe and keep no blobs."
            ) from error

    def __call__(self, *inputs: Tensor) -> Any:
        with_gradient: Operation = _GivenGradient.apply
        through_numpy: Operation = _ThroughNumpy.apply
        try:
            if not self.portable:
                return through_numpy(self.instance, self.tops, *inputs)
            if isinstance(self.instance, Loss):
                return with_gradient(self.instance, *inputs)
            compute: Operation = self.instance.compute
            if isinstance(self.instance, Signal):
                return torch.as_tensor(compute(inputs[0].detach()), dtype=inputs[0].dtype)
            return compute(*inputs)  # autograd stands in for its `backward`
        except Exception as error:
            raise UserError(f"layer {self.name} failed: {type(error).__name__}: {error}") from error
