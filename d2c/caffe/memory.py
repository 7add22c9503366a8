"""How much memory a training run needs, worked out from its net's shapes.

It counts what Caffe allocates on the CPU. The PyTorch engine keeps fewer copies, so the same figure covers it.
"""

import math
from collections import Counter
from dataclasses import dataclass

from d2c.caffe.prototxt import in_phase, is_python, layer_settings
from d2c.caffe.schema import TEST, TRAIN, Message

_FLOAT = 4
_PROGRAMS = 600_000_000  # the interpreters and their libraries
# Arrays of its output's size that a layer keeps for itself: masks, scales and copies of an input that it overwrites.
_PRIVATE_COPIES = {"BatchNorm": 2, "Scale": 1, "LRN": 1, "Pooling": 1, "Dropout": 1}

Shape = tuple[int, int]  # of one face: channels, and the side of the square map


@dataclass
class _Floats:
    """Numbers of floats in one phase of a net."""

    parameters: int = 0
    blobs: int = 0  # the rest are for each face
    gradients: int = 0
    private: int = 0


def _output_shape(layer: Message, shape: Shape) -> Shape:
    channels, side = shape
    if layer.type == "Convolution":
        conv = layer.convolution_param
        pad, stride = max(conv.pad, default=0), max(conv.stride, default=1)
        return conv.num_output, (side + 2 * pad - max(conv.kernel_size, default=1)) // stride + 1
    if layer.type == "Pooling":
        pool = layer.pooling_param
        if pool.global_pooling:
            return channels, 1
        return channels, math.ceil((side + 2 * pool.pad - pool.kernel_size) / pool.stride) + 1
    if layer.type == "InnerProduct":
        return layer.inner_product_param.num_output, 1
    return shape


def _parameter_count(layer: Message, shape: Shape) -> int:
    channels, side = shape
    if layer.type == "Convolution":
        conv = layer.convolution_param
        inputs = channels // conv.group * max(conv.kernel_size, default=1) ** 2
        return int(conv.num_output * (inputs + conv.bias_term))
    if layer.type == "InnerProduct":
        product = layer.inner_product_param
        return int(product.num_output * (channels * side**2 + product.bias_term))
    if layer.type in ("BatchNorm", "Scale"):
        return 2 * channels
    return 0


def _count_floats(net: Message, phase: int, crop: int) -> _Floats:
    layers = [layer for layer in net.layer if in_phase(layer, phase)]
    readers = Counter(blob for layer in layers for blob in layer.bottom if blob not in layer.top)
    shapes: dict[str, Shape] = {}
    floats = _Floats()
    for layer in layers:
        if not layer.top:
            continue
        top = layer.top[0]
        given = shapes.get(layer.bottom[0], (1, 1)) if layer.bottom else (3, crop)
        shapes[top] = channels, side = _output_shape(layer, given)
        size = channels * side**2
        floats.parameters += _parameter_count(layer, given)
        floats.private += _PRIVATE_COPIES.get(layer.type, 0) * size
        if top not in layer.bottom:
            floats.blobs += size
            # Each of several readers has a gradient of its own, beside their sum.
            floats.gradients += size * (1 + readers[top] if readers[top] > 1 else 1)
    return floats


def _batch_and_crop(net: Message) -> tuple[int, int]:
    settings = next(layer_settings(layer) for layer in net.layer if is_python(layer, "PairData"))
    return settings["batch"], settings["input"]["crop"]


def snapshot_bytes(net: Message, solver: Message) -> int:
    """A caffemodel and its solverstate, which has one or two numbers for each weight."""
    parameters = _count_floats(net, TRAIN, _batch_and_crop(net)[1]).parameters
    return _FLOAT * parameters * (3 if solver.type == "Adam" else 2)


def training_bytes(net: Message, solver: Message) -> int:
    """The peak of all of a run's processes together, without the dataset's mapped pages, which are shared."""
    batch, crop = _batch_and_crop(net)
    training = _count_floats(net, TRAIN, crop)
    per_face = training.blobs + training.gradients + training.private
    if solver.test_iter:
        validation = _count_floats(net, TEST, crop)
        per_face += validation.blobs + validation.private
    # The solver holds a snapshot's worth and the gradients. Writing a snapshot and checking it each take as much again.
    weights = 3 * snapshot_bytes(net, solver) + _FLOAT * training.parameters
    return _PROGRAMS + weights + _FLOAT * batch * per_face
