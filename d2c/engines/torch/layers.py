"""Caffe's own layer types. Each entry takes a layer and example inputs, and returns its function."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from d2c.caffe.schema import Message
from d2c.engines.torch.context import Context, Operation
from d2c.engines.torch.convolution import convolution, inner_product
from d2c.engines.torch.pooling import lrn, pooling
from d2c.errors import UserError


def relu(context: Context, layer: Message, x: Tensor) -> Operation:
    slope = layer.relu_param.negative_slope
    return (lambda x: F.leaky_relu(x, slope)) if slope else F.relu


def relu_in_place(x: Tensor) -> Tensor:
    """But never in a view, for which autograd would copy the gradient three times, and into another layout."""
    return torch.relu_(x) if x._base is None else F.relu(x)


def dropout(context: Context, layer: Message, x: Tensor) -> Operation:
    ratio = layer.dropout_param.dropout_ratio
    if not context.training or not ratio:
        return lambda x: x
    if context.tuning == "cpu":  # where F.dropout draws its mask several times more slowly
        return lambda x: x * (torch.rand(x.shape) >= ratio) * (1 / (1 - ratio))
    return lambda x: F.dropout(x, ratio)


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
