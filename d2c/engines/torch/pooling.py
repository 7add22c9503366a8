"""LRN and pooling, alone and joined to the ReLU before them. They are bound by memory traffic, not arithmetic."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from d2c.caffe.schema import MAX, Message
from d2c.engines.torch.context import Context, Operation
from d2c.engines.torch.gpu import Fused
from d2c.errors import UserError


def _normalise(x: Tensor, size: int, alpha: float, beta: float, k: float) -> Tensor:
    channels = x.shape[1]
    padded = F.pad(x * x, (0, 0, 0, 0, size // 2, size // 2))
    squares = padded[:, :channels]
    for shift in range(1, size):
        squares = squares + padded[:, shift : shift + channels]
    scale = k + alpha / size * squares
    if beta == 0.75:  # two roots are several times quicker than a power
        root = scale.rsqrt()
        return x * root * root.sqrt()
    return x * scale.pow(-beta)


def _lrn_settings(layer: Message) -> tuple[int, float, float, float]:
    fields = layer.lrn_param
    return fields.local_size, fields.alpha, fields.beta, fields.k


def lrn(context: Context, layer: Message, x: Tensor) -> Operation:
    settings = _lrn_settings(layer)
    return lambda x: _normalise(x, *settings)


def _pooled_size(fields: Message, x: Tensor) -> tuple[int, int]:
    """Caffe rounds up, but starts no window in the padding."""

    def side(length: int) -> int:
        count: int = math.ceil((length + 2 * fields.pad - fields.kernel_size) / fields.stride) + 1
        if fields.pad and (count - 1) * fields.stride >= length + fields.pad:
            return count - 1
        return count

    return side(x.shape[2]), side(x.shape[3])


def pooling(context: Context, layer: Message, x: Tensor) -> Operation:
    fields = layer.pooling_param
    if fields.global_pooling:
        reduce: Operation = torch.amax if fields.pool == MAX else torch.mean
        return lambda x: reduce(x, (2, 3), keepdim=True)
    geometry = (fields.kernel_size, fields.stride, fields.pad)
    pool: Operation = F.max_pool2d if fields.pool == MAX else F.avg_pool2d
    if pool(x, *geometry, ceil_mode=True).shape[2:] != _pooled_size(fields, x):
        raise UserError(f"layer {layer.name}: the PyTorch engine cannot pool with a kernel smaller than its stride")
    if context.tuning == "cpu":  # where pooling in bf16 is four times slower
        return lambda x: pool(x.float(), *geometry, ceil_mode=True)
    return lambda x: pool(x, *geometry, ceil_mode=True)


@Fused
def _relu_lrn(x: Tensor, settings: tuple[int, float, float, float]) -> Tensor:
    return _normalise(x.relu(), *settings)


def relu_lrn_on_gpu(norm: Message) -> Operation:
    settings = _lrn_settings(norm)
    return lambda x: _relu_lrn(x, settings)


def relu_to_pool_on_cpu(norm: Message | None, pool: Message, x: Tensor) -> Operation | None:
    """ReLU, LRN if there is one, and pooling as one kernel; None for settings that the kernel does not cover."""
    from d2c.engines.torch.kernels import LARGEST_POOL, LRN_BETA, LRN_SIZE, ReluLrnPool

    alpha, k = 0.0, 1.0
    if norm is not None:
        size, alpha, beta, k = _lrn_settings(norm)
        if (size, beta) != (LRN_SIZE, LRN_BETA) or not alpha:
            return None
    fields = pool.pooling_param
    if fields.pool != MAX or not 0 < fields.kernel_size <= LARGEST_POOL:
        return None
    pooled, geometry = _pooled_size(fields, x), (fields.kernel_size, fields.stride, fields.pad)
    kernel: Operation = ReluLrnPool.apply
    return lambda x: kernel(x, pooled, geometry, alpha, k)
