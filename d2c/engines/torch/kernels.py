"""CPU kernels for the steps that are bound by memory traffic: each touches its arrays once.

Maps are channels-last, (N, H, W, C), so that the inner loops run over contiguous channels.
"""

from typing import Any

import numba
import numpy as np
import torch

from d2c.engines.torch.compiled import as_array, compiled, narrow, widen
from python_layers.common import Array

F32 = np.float32
LRN_SIZE, LRN_BETA = 5, 0.75  # AlexNet's; other values take the general path
LARGEST_POOL = 3
NO_WINNER = 255  # the ReLU let nothing through


@compiled()
def _neighbour_sums(padded: Array, sums: Array) -> None:
    """Over five channels. Each pixel of `padded` has two zeros at each end."""
    for x in range(sums.shape[0]):
        for c in range(sums.shape[1]):
            sums[x, c] = padded[x, c] + padded[x, c + 1] + padded[x, c + 2] + padded[x, c + 3] + padded[x, c + 4]


@compiled()
def _lrn_roots(row: Array, padded: Array, roots: Array, alpha: np.float32, k: np.float32) -> None:
    """(k + alpha * the sum of five rectified squares) ** -0.25, for a row of pixels.

    Each step covers the whole row, since a CPU stalls when it reads across values that it has only just written.
    """
    for x in range(row.shape[0]):
        for c in range(row.shape[1]):
            value = max(row[x, c], F32(0))
            padded[x, c + 2] = value * value
    _neighbour_sums(padded, roots)
    flat = roots.ravel()
    for index in range(len(flat)):
        flat[index] = F32(1) / np.sqrt(np.sqrt(k + alpha * flat[index]))


@compiled()
def _lrn(image: Array, alpha: np.float32, k: np.float32) -> None:
    """In place. Negative values stay negative, for the pooling to rectify."""
    height, width, channels = image.shape
    padded, roots = np.zeros((width, channels + 4), F32), np.empty((width, channels), F32)
    for row in range(height):
        _lrn_roots(image[row], padded, roots, alpha, k)
        values, root = image[row].ravel(), roots.ravel()
        for index in range(len(values)):
            values[index] *= root[index] * root[index] * root[index]


@compiled()
def _better(best: np.float32, winner: np.int32, value: np.float32, place: int) -> tuple[np.float32, np.int32]:
    """Of equal values the first wins, as in Caffe."""
    return (value if value > best else best), np.int32(place if value > best else winner)


@compiled()
def _window(start: int, kernel: int, length: int) -> tuple[int, int, int]:
    """Three lines of a window. One that is smaller, or overhangs the edge, repeats a line."""
    first, last = max(start, 0), min(start + kernel, length) - 1
    return first, min(first + 1, last), last


@compiled()
def _pool(image: Array, out: Array, winners: Array, kernel: int, stride: int, pad: int) -> None:
    """Max pooling of the rectified image. A winner is its row * 16 + its column in the window, or NO_WINNER."""
    height, width, channels = image.shape
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            top, left = row * stride - pad, column * stride - pad
            (y0, y1, y2), (x0, x1, x2) = _window(top, kernel, height), _window(left, kernel, width)
            corner = top * 16 + left
            # Written out, so that the best so far stays in a register.
            for c in range(channels):
                best, winner = _better(F32(0), np.int32(NO_WINNER), image[y0, x0, c], y0 * 16 + x0 - corner)
                best, winner = _better(best, winner, image[y0, x1, c], y0 * 16 + x1 - corner)
                best, winner = _better(best, winner, image[y0, x2, c], y0 * 16 + x2 - corner)
                best, winner = _better(best, winner, image[y1, x0, c], y1 * 16 + x0 - corner)
                best, winner = _better(best, winner, image[y1, x1, c], y1 * 16 + x1 - corner)
                best, winner = _better(best, winner, image[y1, x2, c], y1 * 16 + x2 - corner)
                best, winner = _better(best, winner, image[y2, x0, c], y2 * 16 + x0 - corner)
                best, winner = _better(best, winner, image[y2, x1, c], y2 * 16 + x1 - corner)
                best, winner = _better(best, winner, image[y2, x2, c], y2 * 16 + x2 - corner)
                out[row, column, c], winners[row, column, c] = best, winner


@compiled(parallel=True)
def _forward(
    x: Array, out: Array, winners: Array, pool: tuple[int, int, int], alpha: np.float32, k: np.float32
) -> None:
    for n in numba.prange(len(x)):
        image, pooled = np.empty(x.shape[1:], F32), np.empty(out.shape[1:], F32)
        widen(x[n], image)
        if alpha != 0:
            _lrn(image, alpha, k)
        _pool(image, pooled, winners[n], pool[0], pool[1], pool[2])
        narrow(pooled, out[n])


@compiled()
def _lrn_backward(image: Array, gradient: Array, alpha: np.float32, k: np.float32) -> None:
    """Turns the gradient of the LRN's output into that of the ReLU's input, in place."""
    height, width, channels = image.shape
    padded, row = np.zeros((width, channels + 4), F32), np.empty((width, channels), F32)
    roots, sums = np.empty_like(row), np.empty_like(row)
    for y in range(height):
        widen(image[y], row)
        _lrn_roots(row, padded, roots, alpha, k)
        for x in range(width):
            for c in range(channels):
                square = roots[x, c] * roots[x, c]
                gradient[y, x, c] *= square * roots[x, c]
                padded[x, c + 2] = gradient[y, x, c] * row[x, c] * square * square
        _neighbour_sums(padded, sums)
        slopes, values, around = gradient[y].ravel(), row.ravel(), sums.ravel()
        for index in range(len(slopes)):
            slopes[index] -= F32(2 * LRN_BETA) * alpha * max(values[index], F32(0)) * around[index]


@compiled()
def _pool_backward(slopes: Array, winners: Array, gradient: Array, stride: int, pad: int) -> None:
    width, channels = gradient.shape[1:]
    flat, targets, amounts = gradient.ravel(), np.empty(channels, np.uint32), np.empty(channels, F32)
    for row in range(slopes.shape[0]):
        for column in range(slopes.shape[1]):
            top, left = row * stride - pad, column * stride - pad
            # Where nothing won, a zero goes to the first pixel: a branch here would be mispredicted.
            for c in range(channels):
                won, place = winners[row, column, c] != NO_WINNER, np.int32(winners[row, column, c])
                targets[c] = (((top + (place >> 4)) * width + left + (place & 15)) * channels if won else 0) + c
                amounts[c] = slopes[row, column, c] if won else F32(0)
            for c in range(channels):
                flat[targets[c]] += amounts[c]


@compiled(parallel=True)
def _backward(
    x: Array,
    slopes: Array,
    winners: Array,
    gradient: Array,
    pool: tuple[int, int, int],
    alpha: np.float32,
    k: np.float32,
) -> None:
    for n in numba.prange(len(x)):
        of_pooled, of_image = np.empty(slopes.shape[1:], F32), np.zeros(x.shape[1:], F32)
        widen(slopes[n], of_pooled)
        _pool_backward(of_pooled, winners[n], of_image, pool[1], pool[2])
        if alpha != 0:
            _lrn_backward(x[n], of_image, alpha, k)
        narrow(of_image, gradient[n])


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().permute(0, 2, 3, 1).contiguous()


class ReluLrnPool(torch.autograd.Function):
    """ReLU, then LRN unless `alpha` is 0, then max pooling, with no map stored between them."""

    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, size: tuple[int, int], pool: tuple[int, int, int], alpha: float, k: float
    ) -> torch.Tensor:
        maps = _channels_last(x)
        out = maps.new_empty(len(maps), *size, maps.shape[3])
        context.winners, context.settings = np.empty(out.shape, np.uint8), (pool, F32(alpha / LRN_SIZE), F32(k))
        context.save_for_backward(maps)
        _forward(as_array(maps), as_array(out), context.winners, *context.settings)
        return out.permute(0, 3, 1, 2)

    @staticmethod
    def backward(context: Any, slopes: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (maps,) = context.saved_tensors
        gradient, slopes = torch.empty_like(maps), _channels_last(slopes)
        _backward(as_array(maps), as_array(slopes), context.winners, as_array(gradient), *context.settings)
        return gradient.permute(0, 3, 1, 2), None, None, None, None
