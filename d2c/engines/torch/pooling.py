"""LRN and pooling, alone and joined to the ReLU before them. They are bound by memory traffic, not arithmetic."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from d2c.caffe.schema import MAX, Message
from d2c.engines.torch.context import Context, Operation
from d2c.engines.torch.gpu import Fused
from d2c.errors import UserError


def _normalise(x: Tensor, neighbours: Tensor, factor: float, beta: float, k: float) -> Tensor:
    # The sum over neighbouring channels as a 1x1 convolution, which every backend runs well.
    scale = k + factor * F.conv2d(x * x, neighbours.to(x.dtype))
    if beta == 0.75:  # two roots are several times quicker than a power
        root = scale.rsqrt()
        return x * root * root.sqrt()
    return x * scale.pow(-beta)


def _lrn_arguments(layer: Message, x: Tensor) -> tuple[Tensor, float, float, float]:
    fields, channels = layer.lrn_param, torch.arange(x.shape[1], device=x.device)
    neighbours = (channels[:, None] - channels).abs() <= fields.local_size // 2
    return neighbours[:, :, None, None].float(), fields.alpha / fields.local_size, fields.beta, fields.k


def lrn(context: Context, layer: Message, x: Tensor) -> Operation:
    arguments = _lrn_arguments(layer, x)
    return lambda x: _normalise(x, *arguments)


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
    if context.tuning == "cpu" and fields.pool == MAX:  # which in bf16 is four times slower there
        return lambda x: pool(x.float(), *geometry, ceil_mode=True)
    return lambda x: pool(x, *geometry, ceil_mode=True)


@Fused
def _relu_lrn(x: Tensor, neighbours: Tensor, factor: float, beta: float, k: float) -> Tensor:
    return _normalise(x.relu(), neighbours, factor, beta, k)


def relu_lrn_on_gpu(norm: Message, x: Tensor) -> Operation:
    arguments = _lrn_arguments(norm, x)
    return lambda x: _relu_lrn(x, *arguments)


def relu_to_pool_on_cpu(norm: Message | None, pool: Message, x: Tensor) -> Operation | None:
    """ReLU, LRN if there is one, and pooling as one kernel; None for settings that the kernel does not cover."""
    from d2c.engines.torch.kernels import LARGEST_POOL, LRN_BETA, LRN_SIZE, ReluLrnPool

    alpha, k = 0.0, 1.0
    if norm is not None:
        alpha, k = norm.lrn_param.alpha, norm.lrn_param.k
        if (norm.lrn_param.local_size, norm.lrn_param.beta) != (LRN_SIZE, LRN_BETA) or not alpha:
            return None
    fields = pool.pooling_param
    if fields.pool != MAX or not 0 < fields.kernel_size <= LARGEST_POOL:
        return None
    pooled, geometry = _pooled_size(fields, x), (fields.kernel_size, fields.stride, fields.pad)
    kernel: Operation = ReluLrnPool.apply
    return lambda x: kernel(x, pooled, geometry, alpha, k)
