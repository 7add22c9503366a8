"""Convolution and InnerProduct, in the forms that each device multiplies fastest."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from d2c.caffe.schema import Message
from d2c.engines.torch.context import Context, Operation
from d2c.engines.torch.gpu import Fused
from d2c.engines.torch.products import linear_on_cpu
from d2c.engines.torch.spectral import MapSpectra, RowSpectra
from d2c.errors import UserError

_TINY_MAP = 4
_LARGE_STRIDE = 3
_LARGE_KERNEL, _LEAST_SPECTRAL_MAP = 5, 20  # below these the transforms cost what they save
# Without AVX-512 a multiplication costs twice as much beside the memory traffic, so the transforms pay sooner.
_LEAST_SPECTRAL_MAP_ON_AVX2 = 10
_MOST_SPECTRAL_WORK = 0.65  # as a share of a plain convolution's
# Narrower layers are outputs. They cost little, and bf16 would round an age of 64 to half years.
_NARROWEST_IN_BF16 = 256


def _square(layer: Message, values: Any, default: int) -> int:
    if len(set(values)) > 1:
        raise UserError(f"layer {layer.name}: the PyTorch engine takes only square kernels, strides and pads")
    return int(values[0]) if values else default


def _with_blobs(
    product: Operation, context: Context, layer: Message, fields: Message, shape: tuple[int, ...], dtype: torch.dtype
) -> Operation:
    """`product(x, weight, bias)` as a function of x, with the layer's blobs in `dtype`."""
    if not fields.bias_term:
        (weight,) = context.parameters.of(layer, [shape], [fields.weight_filler])
        return lambda x: product(x, weight.to(dtype), None)
    weight, bias = context.parameters.of(layer, [shape, shape[:1]], [fields.weight_filler, fields.bias_filler])
    return lambda x: product(x, weight.to(dtype), bias.to(dtype))


def _as_one_product(x: Tensor, kernel: int, stride: int, pad: int) -> Operation:
    """On tiny maps oneDNN reads all the weights for each image; one product over the batch reads them once."""
    height, width = x.shape[2] + 2 * pad, x.shape[3] + 2 * pad
    windows = torch.arange(height * width).view(height, width).unfold(0, kernel, stride).unfold(1, kernel, stride)
    places = windows.flatten()

    def convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        pixels = x.to(weight.dtype).permute(0, 2, 3, 1)
        if (kernel, stride, pad) != (1, 1, 0):
            pixels = F.pad(pixels, (0, 0, pad, pad, pad, pad)).flatten(1, 2).index_select(1, places)
        patches = pixels.reshape(len(x), *windows.shape[:2], -1)
        return linear_on_cpu(patches, weight.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)

    return convolve


def _blocks_to_channels(x: Tensor, block: int, rows: int, columns: int) -> Tensor:
    """Each block x block square of pixels becomes one pixel. `x` is first padded or cut to rows x columns blocks."""
    pixels = F.pad(x.permute(0, 2, 3, 1), (0, 0, 0, columns * block - x.shape[3], 0, rows * block - x.shape[2]))
    blocks = pixels.reshape(len(x), rows, block, columns, -1).transpose(2, 3)
    return blocks.reshape(len(x), rows, columns, -1).permute(0, 3, 1, 2)


_images_to_blocks = Fused(_blocks_to_channels)


def _on_blocks(x: Tensor, kernel: int, stride: int) -> Operation:
    """Three channels leave matrix units idle. AlexNet's 11x11 of stride 4 equals a 3x3 on 48 channels."""
    reach = -(-kernel // stride)
    rows, columns = ((side - kernel) // stride + reach for side in x.shape[2:])

    def convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        kernels = _blocks_to_channels(weight, stride, reach, reach)
        if x.is_cpu and not x.requires_grad:
            from d2c.engines.torch.tiles import images_to_blocks

            return F.conv2d(images_to_blocks(x, stride, rows, columns, weight.dtype), kernels, bias)
        return F.conv2d(_images_to_blocks(x.to(weight.dtype), stride, rows, columns), kernels, bias)

    return convolve


def _plain(stride: int, pad: int, group: int) -> Operation:
    return lambda x, weight, bias: F.conv2d(x.to(weight.dtype), weight, bias, stride, pad, groups=group)


def _spectral_where_it_pays(outputs: int, kernel: int, group: int) -> Operation:
    """That depends on the batch, since the weights are transformed at every call."""

    @cache
    def form_for(shape: tuple[int, ...]) -> Operation:
        if MapSpectra.share_of_work(shape, outputs, kernel, group) <= _MOST_SPECTRAL_WORK:
            return MapSpectra(shape[2:], kernel, group)
        return _plain(1, kernel // 2, group)

    return lambda x, weight, bias: form_for(x.shape)(x, weight, bias)


def _stops_at_avx2() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def _multiplies_slowly() -> bool:
    """Besides AVX2, the first generations of AVX-512, which are told from the later ones by their lack of bf16."""
    features = torch.cpu.get_capabilities()
    return _stops_at_avx2() or bool(features.get("avx512_f") and not features.get("avx512_bf16"))


def _on_cpu(x: Tensor, outputs: int, kernel: int, stride: int, pad: int, group: int, dtype: torch.dtype) -> Operation:
    from d2c.engines.torch.tiles import TILE, NarrowConvolution, has_tiles

    keeps_size = stride == 1 and kernel == 2 * pad + 1
    if group == 1 and (max(x.shape[2:]) + 2 * pad - kernel) // stride < _TINY_MAP:
        return _as_one_product(x, kernel, stride, pad)
    if dtype == torch.bfloat16 and has_tiles():
        if group == 1 and stride >= _LARGE_STRIDE and not pad:
            return _on_blocks(x, kernel, stride)
        if keeps_size and x.shape[3] < TILE // 2:
            convolve: Operation = NarrowConvolution.apply
            return lambda x, weight, bias: convolve(x.to(dtype), weight, bias, group)
    elif keeps_size:
        on_avx2 = dtype == torch.float32 and _stops_at_avx2()
        if kernel >= _LARGE_KERNEL and x.shape[3] >= (_LEAST_SPECTRAL_MAP_ON_AVX2 if on_avx2 else _LEAST_SPECTRAL_MAP):
            return RowSpectra(x.shape[3], kernel, group, dtype)
        if dtype == torch.float32 and _multiplies_slowly():
            return _spectral_where_it_pays(outputs, kernel, group)
    return _plain(stride, pad, group)


def convolution(context: Context, layer: Message, x: Tensor) -> Operation:
    fields, group = layer.convolution_param, layer.convolution_param.group
    kernel, stride = _square(layer, fields.kernel_size, 1), _square(layer, fields.stride, 1)
    pad = _square(layer, fields.pad, 0)
    if context.tuning == "cpu":
        product = _on_cpu(x, fields.num_output, kernel, stride, pad, group, context.dtype)
    elif context.tuning == "gpu" and group == 1 and stride >= _LARGE_STRIDE and not pad:
        product = _on_blocks(x, kernel, stride)
    else:
        product = _plain(stride, pad, group)
    shape = (fields.num_output, x.shape[1] // group, kernel, kernel)
    return _with_blobs(product, context, layer, fields, shape, context.dtype)


def inner_product(context: Context, layer: Message, x: Tensor) -> Operation:
    fields = layer.inner_product_param
    dtype = context.dtype
    if dtype == torch.bfloat16 and fields.num_output < _NARROWEST_IN_BF16:
        dtype = torch.float32

    linear = linear_on_cpu if context.tuning == "cpu" else F.linear

    def multiply(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return linear(x.to(dtype).flatten(1), weight, bias)

    return _with_blobs(multiply, context, layer, fields, (fields.num_output, x[0].numel()), dtype)
