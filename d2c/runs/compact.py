"""Compact exports: ONNX files with 8-bit weights, which also hold all else that their caffemodel needs.

The weights are stored once, under their layers' names. The rest of the caffemodel, its skeleton, is one more tensor.
"""

import zlib
from pathlib import Path
from typing import Any

import numpy as np

from d2c.caffe.schema import Message, NetParameter
from d2c.caffe.weights import to_array
from d2c.errors import UserError, require_extra
from d2c.files import write_file
from d2c.machine import cache_folder
from d2c.runs.identity import file_digest
from python_layers.common import Array

_SKELETON = "caffemodel"
_LARGEST_CODE = 127
_FEWEST_ROUNDED = 4096  # smaller blobs would save nothing


def _large_weights(model: Message) -> dict[str, Message]:
    return {
        layer.name: layer.blobs[0]
        for layer in model.layer
        if layer.type in ("Convolution", "InnerProduct") and to_array(layer.blobs[0]).size >= _FEWEST_ROUNDED
    }


def _quantise(weights: Array) -> tuple[Array, Array]:
    """Whole numbers, and for each output the step that one of them stands for."""
    largest = np.abs(weights).max(axis=tuple(range(1, weights.ndim)), keepdims=True)
    steps = np.maximum(largest / _LARGEST_CODE, np.finfo(np.float32).tiny).astype(np.float32)
    return np.rint(weights / steps).astype(np.int8), steps


def round_weights(model: Message) -> dict[str, tuple[Array, Array]]:
    """Give the caffemodel the weights that 8 bits can hold. Returns their codes and steps by layer."""
    quantised = {}
    for name, blob in _large_weights(model).items():
        codes, steps = quantised[name] = _quantise(to_array(blob))
        blob.data = (codes * steps).tobytes()
    return quantised


def pack(exported: Any, model: Message, quantised: dict[str, tuple[Array, Array]]) -> None:
    """Put the codes in place of the ONNX model's equal weights, and add the skeleton. `model` loses its weights."""
    from onnx import TensorProto, helper, numpy_helper

    graph, blobs = exported.graph, _large_weights(model)
    constants = {node.attribute[0].t.raw_data: node for node in graph.node if node.op_type == "Constant"}
    for name, (codes, steps) in quantised.items():
        if (node := constants.pop(blobs[name].data, None)) is None:  # a layer that only training uses
            continue
        graph.initializer.append(numpy_helper.from_array(codes, f"{name}/codes"))
        graph.initializer.append(numpy_helper.from_array(steps, f"{name}/steps"))
        # ONNX Runtime computes these once, as it loads the file. It would repeat a DequantizeLinear at every call.
        node.CopyFrom(helper.make_node("Mul", [f"{name}/floats", f"{name}/steps"], list(node.output)))
        graph.node.insert(0, helper.make_node("Cast", [f"{name}/codes"], [f"{name}/floats"], to=TensorProto.FLOAT))
        blobs[name].ClearField("data")
    skeleton = np.frombuffer(zlib.compress(model.SerializeToString()), np.uint8)
    graph.initializer.append(numpy_helper.from_array(skeleton, _SKELETON))


def _unpack(path: Path) -> Message:
    require_extra("pretrained", "making a caffemodel from an export")
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
        if _SKELETON not in tensors:
            raise UserError(f"{path} was exported without --compact, so it can only predict. Name its run instead.")
        model = NetParameter.FromString(zlib.decompress(tensors[_SKELETON].tobytes()))
    except (DecodeError, zlib.error) as error:
        raise UserError(f"{path} is not a whole ONNX model") from error
    for layer in model.layer:
        if f"{layer.name}/codes" in tensors:
            layer.blobs[0].data = (tensors[f"{layer.name}/codes"] * tensors[f"{layer.name}/steps"]).tobytes()
    return model


def unpacked(path: Path) -> Path:
    """The caffemodel of a compact export, which is kept in the cache folder."""
    target = cache_folder() / "models" / file_digest(path) / f"{path.stem}.caffemodel"
    if not target.exists():
        write_file(target, _unpack(path).SerializeToString())
    return target
