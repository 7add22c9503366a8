"""A net file as a list of tensor operations."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from google.protobuf.unknown_fields import UnknownFieldSet
from torch import Tensor

from d2c.caffe.prototxt import is_python
from d2c.caffe.schema import MAX, Message
from d2c.engines.torch.custom import OURS, RankStop, users_layer
from d2c.engines.torch.layers import LAYERS, Context, Operation, batch_norm, pooled_size
from d2c.errors import UserError

# Their backward pass does not read their output, so a ReLU may overwrite it.
_OVERWRITABLE = ("Convolution", "InnerProduct", "Scale", "Eltwise")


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


class TorchNet:
    """`layers` are one phase's, without the data layer. `example` holds a batch of that layer's tops."""

    def __init__(
        self,
        layers: Sequence[Message],
        example: dict[str, Tensor],
        context: Context,
        folders: tuple[Path, ...],
    ) -> None:
        self.context, self.folders = context, folders
        self.rank_stops: list[RankStop] = []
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
                nodes.append(_Node(operation, tuple(layer.bottom), tuple(layers[index + count - 1].top)))
                # The example only gives the shapes; it must not reach BatchNorm's sums.
                with torch.no_grad():
                    self._run(
                        nodes[-1]
                        if layer.type != "BatchNorm"
                        else _Node(torch.clone, nodes[-1].bottoms, nodes[-1].tops),
                        blobs,
                    )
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
            if is_python(layer, "RankLoss"):
                self.rank_stops.append(RankStop(self.context, layer))
            if ours := next((make for name, make in OURS.items() if is_python(layer, name)), None):
                return ours(self.context, layer, *inputs), 1
            return users_layer(self.context, layer, self.folders, *inputs), 1
        if layer.type not in LAYERS:
            raise UserError(f"layer {layer.name}: the PyTorch engine has no {layer.type} layer; use --engine caffe")
        if layer.type == "BatchNorm" and _only_feeds(layers, index, "Scale"):
            return batch_norm(self.context, layer, inputs[0], layers[index + 1]), 2
        if layer.type == "ReLU" and not layer.relu_param.negative_slope:
            if self.context.tuned and (fused := self._relu_to_pool(layers, index, inputs[0])):
                return fused
            if index and layers[index - 1].type in _OVERWRITABLE and _only_feeds(layers, index - 1, "ReLU"):
                return torch.relu_, 1
        return LAYERS[layer.type](self.context, layer, *inputs), 1

    def _relu_to_pool(self, layers: Sequence[Message], index: int, x: Tensor) -> tuple[Operation, int] | None:
        from d2c.engines.torch.kernels import LRN_BETA, LRN_SIZE, ReluLrnPool

        last, alpha, k = index, 0.0, 1.0
        if _only_feeds(layers, last, "LRN"):
            last += 1
            lrn = layers[last].lrn_param
            alpha, k = lrn.alpha, lrn.k
            if (lrn.local_size, lrn.beta) != (LRN_SIZE, LRN_BETA) or not alpha:
                return None
        if not _only_feeds(layers, last, "Pooling"):
            return None
        pool = layers[last + 1].pooling_param
        if pool.pool != MAX or not 0 < pool.kernel_size < 16:  # a winner's row and column share one byte
            return None
        size, geometry = pooled_size(pool, x), (pool.kernel_size, pool.stride, pool.pad)
        fused: Operation = ReluLrnPool.apply
        return (lambda x: fused(x, size, geometry, alpha, k)), last + 2 - index

    @staticmethod
    def _run(node: _Node, blobs: dict[str, Tensor]) -> None:
        result = node.operation(*[blobs[bottom] for bottom in node.bottoms])
        blobs.update(zip(node.tops, result if isinstance(result, tuple) else (result,), strict=True))

    def keep_only(self, wanted: Sequence[str]) -> None:
        """Skip every layer that `wanted` does not depend on."""
        needed, self._nodes = set(wanted), []
        for node in reversed(self._all_nodes):
            if needed.intersection(node.tops):
                needed.update(node.bottoms)
                self._nodes.insert(0, node)

    def forward(self, inputs: dict[str, Tensor], wanted: Sequence[str]) -> dict[str, Tensor]:
        blobs = dict(inputs)
        for node in self._nodes:
            self._run(node, blobs)
        return {name: blobs[name] for name in wanted}
