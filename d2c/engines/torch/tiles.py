"""Convolutions for CPUs with matrix tiles (Intel's AMX), which multiply 32 pairs of bf16 numbers at a time.

oneDNN fills a tile from a pixel's channels, or for the weights' gradient from a row's pixels. Three channels, or
the short rows of a small map, leave most of it empty.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from d2c.engines.torch.compiled import as_array, compiled, narrow
from python_layers.common import Array

TILE = 32


@cache
def has_tiles() -> bool:
    return bool(torch.cpu.get_capabilities().get("amx_bf16"))


@compiled(parallel=True)
def _fill_blocks(images: Array, blocks: Array, block: int) -> None:
    (count, channels, height, width), (rows, columns, depth) = images.shape, blocks.shape[1:]
    places = (np.arange(columns * block) // block * depth + np.arange(columns * block) % block * channels)[:width]
    places = places.astype(np.uint32)
    for n in numba.prange(count):
        values = np.empty(columns * depth, np.float32)
        for row in range(rows):
            values[:] = 0
            for line in range(min(block, height - row * block)):
                for channel in range(channels):
                    pixels, target = images[n, channel, row * block + line], values[line * block * channels + channel :]
                    for x in range(len(places)):
                        target[places[x]] = pixels[x]
            narrow(values, blocks[n, row])


def images_to_blocks(images: Tensor, block: int, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    """Each block x block square of pixels becomes one pixel, in one pass. No gradient flows back."""
    blocks = torch.empty(len(images), rows, columns, block * block * images.shape[1], dtype=dtype)
    _fill_blocks(images.float().contiguous().numpy(), as_array(blocks), block)
    return blocks.permute(0, 3, 1, 2)


def _side_by_side(maps: Tensor, count: int, gap: int) -> Tensor:
    """Each `count` maps as one wide map, with zeros between them."""
    _, channels, height, width = maps.shape
    wide = maps.new_empty(len(maps) // count, height, count, width + gap, channels)
    wide[:, :, :, :width] = maps.permute(0, 2, 3, 1).unflatten(0, (-1, count)).transpose(1, 2)
    wide[:, :, :, width:] = 0
    return wide.flatten(2, 3).permute(0, 3, 1, 2)


class NarrowConvolution(torch.autograd.Function):
    """Stride 1, padded to keep its size. For the weights' gradient, several maps are laid side by side."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, group: int) -> Tensor:
        context.save_for_backward(x, weight)
        context.group = group
        return F.conv2d(x, weight, bias, padding=weight.shape[3] // 2, groups=group)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        for_x, for_weight, for_bias, _ = context.needs_input_grad
        pad = weight.shape[3] // 2
        settings = ([len(weight)], [1, 1], [pad, pad], [1, 1], False, [0, 0], context.group)
        backward = torch.ops.aten.convolution_backward
        of_x, _, _ = backward(slopes, x, weight, *settings, [for_x, False, False])
        count = math.gcd(len(x), 2 ** round(math.log2(TILE / x.shape[3])))
        wide = [_side_by_side(maps, count, pad) for maps in (slopes, x)]
        _, of_weight, of_bias = backward(*wide, weight, *settings, [False, for_weight, for_bias])
        return of_x, of_weight if for_weight else None, of_bias if for_bias else None, None
