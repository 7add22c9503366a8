"""A net file as a list of tensor operations."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from google.protobuf.unknown_fields import UnknownFieldSet
from torch import Tensor

from d2c.caffe.schema import Message
from d2c.engines.torch.context import Context, Operation
from d2c.engines.torch.layers import LAYERS, batch_norm, relu_in_place
from d2c.engines.torch.pooling import relu_lrn_on_gpu, relu_to_pool_on_cpu
from d2c.engines.torch.python_layer import PythonLayer
from d2c.engines.torch.rank_stop import RankStop
from d2c.errors import UserError
from python_layers.rank_loss import RankLoss

# Their backward pass does not read their output, so a ReLU may overwrite it.
_OVERWRITABLE = ("Convolution", "InnerProduct", "Scale", "Eltwise")
_NEEDS_FLOAT32 = ("Python", "Power", "Softmax", "EuclideanLoss", "SigmoidCrossEntropyLoss", "SoftmaxWithLoss")


@dataclass(frozen=True)
class _Node:
    operation: Operation
    bottoms: tuple[str, ...]
    tops: tuple[str, ...]


def _has_unknown_fields(message: Message) -> bool:
    nested = (value for field, value in message.ListFields() if field.message_type and hasattr(value, "ListFields"))
    return len(UnknownFieldSet(message)) > 0 or any(map(_has_unknown_fields, nested))


def _only_feeds(layers: Sequence[Message], index: int, kind: str) -> bool:
    """Whether the next layer is of that kind, and alone in seeing this layer's output."""
    if index + 1 >= len(layers):
        return False
    blob, reader = layers[index].top[0], layers[index + 1]
    if reader.type != kind or list(reader.bottom) != [blob]:
        return False
    return blob in reader.top or not any(blob in layer.bottom for layer in layers[index + 2 :])


def _reads_rectified(layers: Sequence[Message], index: int) -> bool:
    """Whether a plain ReLU wrote this layer's input, so that a second one would change nothing."""
    writers = [layer for layer in layers[:index] if layers[index].bottom[0] in layer.top]
    return bool(writers) and writers[-1].type == "ReLU" and not writers[-1].relu_param.negative_slope


def _widened(blobs: Sequence[Tensor]) -> list[Tensor]:
    return [blob.float() if blob.dtype == torch.bfloat16 else blob for blob in blobs]


def _in_float32(operation: Operation) -> Operation:
    return lambda *inputs: operation(*_widened(inputs))


class TorchNet:
    """`layers` are one phase's, without the data layer. `example` holds a batch of that layer's tops."""

    def __init__(
        self,
        layers: Sequence[Message],
        example: dict[str, Tensor],
        context: Context,
        folders: tuple[Path, ...],
    ) -> None:
        self.layers, self.context, self.folders = layers, context, folders
        self.rank_stops: list[RankStop] = []
        self.stays_on_device = True  # no layer goes through numpy
        self._left_out: Sequence[str] = ()
        self.loss_weights: dict[str, float] = {}
        self.outputs: list[str] = []  # what no layer reads, which is what Caffe logs
        for layer in layers:
            if _has_unknown_fields(layer):
                raise UserError(
                    f"layer {layer.name} ({layer.type}) has settings that the PyTorch engine does not cover"
                )
            self.outputs = [blob for blob in self.outputs if blob not in layer.bottom] + list(layer.top)
            weights = layer.loss_weight or [float(layer.type.endswith("Loss"))]
            self.loss_weights |= {top: weight for top, weight in zip(layer.top, weights, strict=False) if weight}
        self._all_nodes = self._nodes = self._build(
            [layer for layer in layers if layer.type != "Silence"], dict(example)
        )

    def _build(self, layers: Sequence[Message], blobs: dict[str, Tensor]) -> list[_Node]:
        nodes, index = [], 0
        while index < len(layers):
            layer = layers[index]
            if absent := [bottom for bottom in layer.bottom if bottom not in blobs]:
                raise UserError(f"layer {layer.name} reads {absent[0]!r}, which no earlier layer gives")
            inputs = [blobs[bottom] for bottom in layer.bottom]
            try:
                operation, count = self._operation(layers, index, inputs)
                if layer.type in _NEEDS_FLOAT32:
                    operation = _in_float32(operation)
                node = _Node(operation, tuple(layer.bottom), tuple(layers[index + count - 1].top))
                nodes.append(node)
                # The example only gives the shapes; it must not reach BatchNorm's sums.
                if layer.type == "BatchNorm":
                    node = _Node(torch.clone, node.bottoms, node.tops)
                with torch.no_grad():
                    self._run(node, blobs)
            except (RuntimeError, TypeError, ValueError, KeyError, IndexError) as error:
                raise UserError(
                    f"layer {layer.name} ({layer.type}) does not fit its bottoms or settings: {error}"
                ) from error
            index += count
        return nodes

    def _operation(self, layers: Sequence[Message], index: int, inputs: list[Tensor]) -> tuple[Operation, int]:
        """The function of the layer at `index`, and how many layers from there it stands for."""
        layer = layers[index]
        if layer.type == "Python":
            return self._python_layer(layer, inputs), 1
        if layer.type not in LAYERS:
            raise UserError(f"layer {layer.name}: the PyTorch engine has no {layer.type} layer; use --engine caffe")
        if layer.type == "BatchNorm" and _only_feeds(layers, index, "Scale"):
            return batch_norm(self.context, layer, inputs[0], layers[index + 1]), 2
        if layer.type == "ReLU" and not layer.relu_param.negative_slope:
            if fused := self._fused_with_relu(layers, index, inputs[0]):
                return fused
            if index and layers[index - 1].type in _OVERWRITABLE and _only_feeds(layers, index - 1, "ReLU"):
                return relu_in_place, 1
        may_fuse = layer.type == "Pooling" and self.context.tuning == "cpu" and _reads_rectified(layers, index)
        if may_fuse and (kernel := relu_to_pool_on_cpu(None, layer, inputs[0])):
            return kernel, 1
        return LAYERS[layer.type](self.context, layer, *inputs), 1

    def _python_layer(self, layer: Message, inputs: list[Tensor]) -> Operation:
        python = PythonLayer(layer, self.context.training, self.folders, _widened(inputs))
        self.stays_on_device = self.stays_on_device and python.portable
        if isinstance(python.instance, RankLoss):
            self.rank_stops.append(RankStop(self.context.parameters, layer, python.instance.rule))
        return python

    def _fused_with_relu(self, layers: Sequence[Message], index: int, x: Tensor) -> tuple[Operation, int] | None:
        norm = layers[index + 1] if _only_feeds(layers, index, "LRN") else None
        count = 1 if norm is None else 2
        if self.context.tuning == "gpu" and norm is not None:
            return relu_lrn_on_gpu(norm, x), count
        if self.context.tuning == "cpu" and _only_feeds(layers, index + count - 1, "Pooling"):
            kernel = relu_to_pool_on_cpu(norm, layers[index + count], x)
            return None if kernel is None else (kernel, count + 1)
        return None

    @staticmethod
    def _run(node: _Node, blobs: dict[str, Tensor]) -> None:
        result = node.operation(*[blobs[bottom] for bottom in node.bottoms])
        blobs.update(zip(node.tops, result if isinstance(result, tuple) else (result,), strict=True))

    def _logged(self) -> list[str]:
        return list(dict.fromkeys([*self.outputs, *self.loss_weights]))

    def leave_out(self, losses: Sequence[str]) -> None:
        """From now on these losses are 0, and the layers that only they depend on are skipped."""
        self._left_out, self._nodes = losses, []
        needed = set(self._logged()) - set(losses)
        for node in reversed(self._all_nodes):
            if needed.intersection(node.tops):
                needed.update(node.bottoms)
                self._nodes.insert(0, node)

    def forward(self, inputs: dict[str, Tensor], wanted: Sequence[str]) -> dict[str, Tensor]:
        blobs = dict(inputs)
        for node in self._nodes:
            self._run(node, blobs)
        return {name: blobs[name] for name in wanted}

    def losses(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """The single numbers that Caffe logs, and last their weighted total as `loss`."""
        blobs = self.forward(inputs, [name for name in self._logged() if name not in self._left_out])
        terms = [weight * blobs[name].sum().float() for name, weight in self.loss_weights.items() if name in blobs]
        if not terms:
            raise UserError("the net has no loss; a Python loss layer needs a loss_weight")
        total = torch.stack(terms).sum()
        blobs |= dict.fromkeys(self._left_out, torch.zeros_like(total))
        logged = [name for name in self._logged() if blobs[name].numel() == 1 and name != "loss"]
        return {name: blobs[name].reshape(()).float() for name in logged} | {"loss": total}
