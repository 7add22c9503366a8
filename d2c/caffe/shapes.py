"""The shapes in a net, for estimates of its memory and its work. A layer that is not known here keeps its input's."""

import math
from dataclasses import dataclass

from d2c.caffe.prototxt import in_phase, is_python, layer_settings
from d2c.caffe.schema import Message


@dataclass(frozen=True)
class Shape:
    """Of one face's blob."""

    channels: int = 1
    side: int = 1

    @property
    def size(self) -> int:
        return self.channels * self.side**2


@dataclass(frozen=True)
class ShapedLayer:
    layer: Message
    output: Shape
    parameters: int


def _source_shape(layer: Message) -> Shape:
    if is_python(layer, "PairData") or is_python(layer, "ValidationData"):
        return Shape(3, layer_settings(layer).get("input", {}).get("crop", 1))
    if layer.input_param.shape and len(dims := layer.input_param.shape[0].dim) == 4:
        return Shape(dims[1], dims[2])
    return Shape()


def _convolution(layer: Message, given: Shape) -> ShapedLayer:
    conv = layer.convolution_param
    kernel, pad, stride = max(conv.kernel_size, default=1), max(conv.pad, default=0), max([1, *conv.stride])
    inputs = given.channels // max(1, conv.group) * kernel**2
    output = Shape(conv.num_output, (given.side + 2 * pad - kernel) // stride + 1)
    return ShapedLayer(layer, output, conv.num_output * (inputs + conv.bias_term))


def _shaped(layer: Message, given: Shape) -> ShapedLayer:
    if layer.type == "Convolution":
        return _convolution(layer, given)
    if layer.type == "InnerProduct":
        product = layer.inner_product_param
        return ShapedLayer(layer, Shape(product.num_output), product.num_output * (given.size + product.bias_term))
    if layer.type == "Pooling":
        pool = layer.pooling_param
        side = math.ceil((given.side + 2 * pool.pad - pool.kernel_size) / max(1, pool.stride)) + 1
        return ShapedLayer(layer, Shape(given.channels, 1 if pool.global_pooling else side), 0)
    return ShapedLayer(layer, given, 2 * given.channels if layer.type in ("BatchNorm", "Scale") else 0)


def shaped_layers(net: Message, phase: int) -> list[ShapedLayer]:
    """Each layer of that phase that has a top, with the shape of its first."""
    shapes: dict[str, Shape] = {}
    layers = []
    for layer in net.layer:
        if layer.top and in_phase(layer, phase):
            given = shapes.get(layer.bottom[0], Shape()) if layer.bottom else _source_shape(layer)
            layers.append(_shaped(layer, given))
            shapes[layer.top[0]] = layers[-1].output
    return layers
