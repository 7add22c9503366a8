"""Caffe's own layer types. Each entry takes a layer and example inputs, and returns its function."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from d2c.caffe.schema import MAX, Message
from d2c.engines.torch.parameters import Parameters
from d2c.errors import UserError

Operation = Callable[..., Any]
_TINY_MAP = 4


@dataclass(frozen=True)
class Context:
    parameters: Parameters
    training: bool
    tuned: bool  # for the CPU; off for a GPU and for export


def _one(layer: Message, values: Any, default: int) -> int:
    if len(set(values)) > 1:
        raise UserError(f"layer {layer.name}: the PyTorch engine takes only square kernels, strides and pads")
    return int(values[0]) if values else default


def _weight_and_bias(
    context: Context, layer: Message, fields: Message, shape: tuple[int, ...]
) -> tuple[Tensor, Tensor | None]:
    count = 1 + fields.bias_term
    blobs = context.parameters.of(layer, [shape, shape[:1]][:count], [fields.weight_filler, fields.bias_filler][:count])
    return blobs[0], blobs[1] if fields.bias_term else None


def _convolution_as_product(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, pad: int) -> Operation:
    """On tiny maps oneDNN reads all the weights for each image; one product over the batch reads them once."""
    kernel, height, width = weight.shape[2], x.shape[2] + 2 * pad, x.shape[3] + 2 * pad
    windows = torch.arange(height * width).view(height, width).unfold(0, kernel, stride).unfold(1, kernel, stride)
    places = windows.flatten()

    def convolve(x: Tensor) -> Tensor:
        pixels = x.permute(0, 2, 3, 1)
        if (kernel, stride, pad) != (1, 1, 0):
            pixels = F.pad(pixels, (0, 0, pad, pad, pad, pad)).flatten(1, 2).index_select(1, places)
        patches = pixels.reshape(len(x), *windows.shape[:2], -1)
        return F.linear(patches, weight.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)

    return convolve


def convolution(context: Context, layer: Message, x: Tensor) -> Operation:
    fields = layer.convolution_param
    kernel, stride, pad = _one(layer, fields.kernel_size, 1), _one(layer, fields.stride, 1), _one(layer, fields.pad, 0)
    group = fields.group
    weight, bias = _weight_and_bias(context, layer, fields, (fields.num_output, x.shape[1] // group, kernel, kernel))
    if context.tuned and group == 1 and (max(x.shape[2:]) + 2 * pad - kernel) // stride < _TINY_MAP:
        return _convolution_as_product(x, weight, bias, stride, pad)
    return lambda x: F.conv2d(x, weight, bias, stride, pad, groups=group)


def inner_product(context: Context, layer: Message, x: Tensor) -> Operation:
    fields = layer.inner_product_param
    weight, bias = _weight_and_bias(context, layer, fields, (fields.num_output, x[0].numel()))
    return lambda x: F.linear(x.flatten(1), weight, bias)


def relu(context: Context, layer: Message, x: Tensor) -> Operation:
    slope = layer.relu_param.negative_slope
    return (lambda x: F.leaky_relu(x, slope)) if slope else F.relu


def lrn(context: Context, layer: Message, x: Tensor) -> Operation:
    size, alpha, beta, k = (getattr(layer.lrn_param, name) for name in ("local_size", "alpha", "beta", "k"))
    # The sum over neighbouring channels as a 1x1 convolution, which every backend runs well.
    channels = torch.arange(x.shape[1], device=x.device)
    band = ((channels[:, None] - channels).abs() <= size // 2)[..., None, None] * (alpha / size)

    def normalise(x: Tensor) -> Tensor:
        scale: Tensor = k + F.conv2d(x * x, band)
        if beta == 0.75:  # two roots are several times quicker than a power
            root = scale.sqrt()
            return x / (root * root.sqrt())
        return x * scale.pow(-beta)

    return normalise


def pooled_size(fields: Message, x: Tensor) -> tuple[int, int]:
    """Caffe rounds up, but starts no window in the padding."""

    def side(length: int) -> int:
        count: int = math.ceil((length + 2 * fields.pad - fields.kernel_size) / fields.stride) + 1
        return count - bool(fields.pad and (count - 1) * fields.stride >= length + fields.pad)

    return side(x.shape[2]), side(x.shape[3])


def pooling(context: Context, layer: Message, x: Tensor) -> Operation:
    fields = layer.pooling_param
    if fields.global_pooling:
        reduce: Operation = torch.amax if fields.pool == MAX else torch.mean
        return lambda x: reduce(x, (2, 3), keepdim=True)
    geometry = (fields.kernel_size, fields.stride, fields.pad)
    pool: Operation = F.max_pool2d if fields.pool == MAX else F.avg_pool2d
    if pool(x, *geometry, ceil_mode=True).shape[2:] != pooled_size(fields, x):
        raise UserError(f"layer {layer.name}: the PyTorch engine cannot pool with a kernel smaller than its stride")
    return lambda x: pool(x, *geometry, ceil_mode=True)


def dropout(context: Context, layer: Message, x: Tensor) -> Operation:
    ratio = layer.dropout_param.dropout_ratio
    if not context.training or not ratio:
        return lambda x: x
    return lambda x: x * ((torch.rand_like(x) >= ratio) / (1 - ratio))


def _scale_blobs(context: Context, layer: Message, x: Tensor) -> list[Tensor]:
    fields, count = layer.scale_param, 1 + layer.scale_param.bias_term
    fillers = [fields.filler if fields.HasField("filler") else 1, 0]
    return context.parameters.of(layer, [(x.shape[1],)] * count, fillers[:count])


def scale(context: Context, layer: Message, x: Tensor) -> Operation:
    gain, *bias = _scale_blobs(context, layer, x)
    shape = (-1, *[1] * (x.dim() - 2))
    return lambda x: x * gain.view(shape) + (bias[0].view(shape) if bias else 0)


def batch_norm(context: Context, layer: Message, x: Tensor, then_scale: Message | None = None) -> Operation:
    """The three blobs are running sums of the mean and the variance, and their count."""
    fields, channels = layer.batch_norm_param, (x.shape[1],)
    means, variances, count = context.parameters.of(layer, [channels, channels, (1,)], [0, 0, 0], state=True)
    affine: list[Any] = [*(_scale_blobs(context, then_scale, x) if then_scale else []), None, None][:2]
    fraction, eps = fields.moving_average_fraction, fields.eps

    def with_stored_statistics(x: Tensor) -> Tensor:
        factor = torch.where(count == 0, 0, 1 / count)
        return F.batch_norm(x, means * factor, variances * factor, affine[0], affine[1], False, 0, eps)

    def with_batch_statistics(x: Tensor) -> Tensor:
        mean, variance = torch.zeros_like(means), torch.zeros_like(means)
        y = F.batch_norm(x, mean, variance, affine[0], affine[1], True, 1, eps)
        for total, latest in ((means, mean), (variances, variance), (count, 1)):
            total.mul_(fraction).add_(latest)
        return y

    stored = fields.use_global_stats if fields.HasField("use_global_stats") else not context.training
    return with_stored_statistics if stored else with_batch_statistics


def power(context: Context, layer: Message, x: Tensor) -> Operation:
    exponent, factor, shift = layer.power_param.power, layer.power_param.scale, layer.power_param.shift
    return (lambda x: x * factor + shift) if exponent == 1 else lambda x: (x * factor + shift) ** exponent


def argmax(context: Context, layer: Message, x: Tensor) -> Operation:
    axis = layer.argmax_param.axis if layer.argmax_param.HasField("axis") else 1
    return lambda x: x.argmax(axis, keepdim=True).float()


def softmax_loss(context: Context, layer: Message, logits: Tensor, labels: Tensor) -> Operation:
    ignored = layer.loss_param.ignore_label if layer.loss_param.HasField("ignore_label") else -100

    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        classes = labels.flatten().long()
        total = F.cross_entropy(logits, classes, ignore_index=ignored, reduction="sum")
        return total / (classes != ignored).sum().clamp(min=1)

    return loss


def sigmoid_loss(context: Context, layer: Message, logits: Tensor, targets: Tensor) -> Operation:
    if layer.HasField("loss_param"):
        raise UserError(f"layer {layer.name}: the PyTorch engine takes no loss_param here")
    return lambda x, y: F.binary_cross_entropy_with_logits(x, y.view_as(x), reduction="sum") / len(x)


def plain(operation: Operation) -> Callable[..., Operation]:
    """For layers with no settings and no blobs."""
    return lambda context, layer, *inputs: operation


LAYERS: dict[str, Callable[..., Operation]] = {
    "ArgMax": argmax,
    "BatchNorm": batch_norm,
    "Convolution": convolution,
    "Dropout": dropout,
    "Eltwise": plain(lambda first, *others: sum(others, first)),
    "EuclideanLoss": plain(lambda x, y: (x - y.view_as(x)).square().sum() / (2 * len(x))),
    "InnerProduct": inner_product,
    "LRN": lrn,
    "Pooling": pooling,
    "Power": power,
    "ReLU": relu,
    "Scale": scale,
    "Sigmoid": plain(torch.sigmoid),
    "SigmoidCrossEntropyLoss": sigmoid_loss,
    "Softmax": plain(lambda x: x.softmax(1)),
    "SoftmaxWithLoss": softmax_loss,
}
