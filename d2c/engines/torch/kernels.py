"""CPU kernels for the steps that are bound by memory traffic: each touches its arrays once.

Maps are channels-last, (N, H, W, C), so that the inner loops run over contiguous channels.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch

from python_layers.common import Array

Function = TypeVar("Function", bound=Callable[..., Any])
F32 = np.float32
LRN_SIZE, LRN_BETA = 5, 0.75  # AlexNet's; other values take the general path
LARGEST_POOL = 3
NO_WINNER = 255  # the ReLU let nothing through

# The two share one OpenMP pool, which numba widens to every core when it starts.
_threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
numba.set_num_threads(_threads)
torch.set_num_threads(_threads)


def _compiled(parallel: bool = False) -> Callable[[Function], Function]:
    # No flag that assumes finite numbers: a diverged run must still show as one.
    options = {"parallel": parallel, "fastmath": {"contract", "arcp", "afn", "reassoc", "nsz"}, "error_model": "numpy"}

    def compile_function(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # neither the installation nor the home folder can be written, as on many clusters
            return cast(Function, numba.njit(**options)(function))

    return compile_function


@_compiled()
def _lrn_scale(pixel: Array, squares: Array, scale: Array, alpha: np.float32, k: np.float32) -> None:
    """k + alpha * the sum of five rectified squares; `squares` has two zeros at each end."""
    for c in range(len(pixel)):
        value = max(pixel[c], F32(0))
        squares[c + 2] = value * value
    for c in range(len(pixel)):
        scale[c] = k + alpha * (squares[c] + squares[c + 1] + squares[c + 2] + squares[c + 3] + squares[c + 4])


@_compiled()
def _better(best: np.float32, winner: np.int32, value: np.float32, place: int) -> tuple[np.float32, np.int32]:
    """Of equal values the first wins, as in Caffe."""
    return (value if value > best else best), np.int32(place if value > best else winner)


@_compiled()
def _window(start: int, kernel: int, length: int) -> tuple[int, int, int]:
    """Three lines of a window. One that is smaller, or overhangs the edge, repeats a line."""
    first, last = max(start, 0), min(start + kernel, length) - 1
    return first, min(first + 1, last), last


@_compiled()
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


@_compiled(parallel=True)
def _forward(
    x: Array, out: Array, winners: Array, pool: tuple[int, int, int], alpha: np.float32, k: np.float32
) -> None:
    count, height, width, channels = x.shape
    for n in numba.prange(count):
        if alpha == 0:
            _pool(x[n], out[n], winners[n], pool[0], pool[1], pool[2])
            continue
        normed = np.empty((height, width, channels), F32)
        squares, scale = np.zeros(channels + 4, F32), np.empty(channels, F32)
        for row in range(height):
            for column in range(width):
                pixel, result = x[n, row, column], normed[row, column]
                _lrn_scale(pixel, squares, scale, alpha, k)
                for c in range(channels):
                    inverse_root = F32(1) / np.sqrt(scale[c])
                    result[c] = pixel[c] * inverse_root * np.sqrt(inverse_root)
        _pool(normed, out[n], winners[n], pool[0], pool[1], pool[2])


@_compiled()
def _lrn_backward(image: Array, gradient: Array, alpha: np.float32, k: np.float32) -> None:
    """Turns the gradient of the LRN's output into that of the ReLU's input, in place."""
    height, width, channels = image.shape
    squares, terms, scale = np.zeros(channels + 4, F32), np.zeros(channels + 4, F32), np.empty(channels, F32)
    for row in range(height):
        for column in range(width):
            pixel, slope = image[row, column], gradient[row, column]
            _lrn_scale(pixel, squares, scale, alpha, k)
            for c in range(channels):
                inverse_root = F32(1) / np.sqrt(scale[c])
                slope[c] *= inverse_root * np.sqrt(inverse_root)
                terms[c + 2] = slope[c] * pixel[c] * inverse_root * inverse_root
            for c in range(channels):
                around = terms[c] + terms[c + 1] + terms[c + 2] + terms[c + 3] + terms[c + 4]
                slope[c] -= F32(2 * LRN_BETA) * alpha * max(pixel[c], F32(0)) * around


@_compiled(parallel=True)
def _backward(
    x: Array,
    slopes: Array,
    winners: Array,
    gradient: Array,
    pool: tuple[int, int, int],
    alpha: np.float32,
    k: np.float32,
) -> None:
    (_, stride, pad), (width, channels) = pool, x.shape[2:]
    for n in numba.prange(len(x)):
        flat, targets, amounts = gradient[n].ravel(), np.empty(channels, np.uint32), np.empty(channels, F32)
        flat[:] = 0
        for row in range(slopes.shape[1]):
            for column in range(slopes.shape[2]):
                slope, places = slopes[n, row, column], winners[n, row, column]
                top, left = row * stride - pad, column * stride - pad
                # Where nothing won, a zero goes to the first pixel: a branch here would be mispredicted.
                for c in range(channels):
                    won, place = places[c] != NO_WINNER, np.int32(places[c])
                    targets[c] = (((top + (place >> 4)) * width + left + (place & 15)) * channels if won else 0) + c
                    amounts[c] = slope[c] if won else F32(0)
                for c in range(channels):
                    flat[targets[c]] += amounts[c]
        if alpha != 0:
            _lrn_backward(x[n], gradient[n], alpha, k)


def _channels_last(tensor: torch.Tensor) -> Array:
    return tensor.detach().permute(0, 2, 3, 1).float().contiguous().numpy()


class ReluLrnPool(torch.autograd.Function):
    """ReLU, then LRN unless `alpha` is 0, then max pooling, with no map stored between them."""

    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, size: tuple[int, int], pool: tuple[int, int, int], alpha: float, k: float
    ) -> torch.Tensor:
        maps = _channels_last(x)
        out = np.empty((len(maps), *size, maps.shape[3]), F32)
        context.winners, context.settings = np.empty(out.shape, np.uint8), (pool, F32(alpha / LRN_SIZE), F32(k))
        context.save_for_backward(torch.from_numpy(maps))
        _forward(maps, out, context.winners, *context.settings)
        return torch.from_numpy(out).permute(0, 3, 1, 2).to(x.dtype)

    @staticmethod
    def backward(context: Any, slopes: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        maps = context.saved_tensors[0].numpy()
        gradient = torch.empty(maps.shape)
        _backward(maps, _channels_last(slopes), context.winners, gradient.numpy(), *context.settings)
        return gradient.permute(0, 3, 1, 2), None, None, None, None
