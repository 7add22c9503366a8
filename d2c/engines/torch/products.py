"""Matrix products on the CPU, as 1x1 convolutions.

PyTorch multiplies float32 with MKL but convolves with oneDNN, which on an AMD CPU is over twice as fast. oneDNN copies
its kernels at every call, so the larger matrix always plays the image.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from d2c.engines.torch.context import Operation

_FEW_WEIGHTS = 100_000  # below this a convolution's start-up costs more than it saves


def _image(pixels: Tensor) -> Tensor:
    """A matrix as one channels-last row of pixels."""
    return pixels.contiguous().view(1, 1, *pixels.shape).permute(0, 3, 1, 2)


def _times_transposed(pixels: Tensor, kernels: Tensor) -> Tensor:
    """`pixels @ kernels.T`."""
    return F.conv2d(_image(pixels), kernels.contiguous()[:, :, None, None])[0, :, 0].T


class _FewRows(torch.autograd.Function):
    """`rows @ weight.T`. Autograd's own form of the weights' gradient is up to five times slower on a small batch."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(rows, weight)
        # Always a copy: a ReLU may overwrite the result, which PyTorch forbids for a view made here.
        return _times_transposed(weight, rows).T.clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, Tensor]:
        rows, weight = context.saved_tensors
        if slopes.dtype == torch.bfloat16:  # which PyTorch itself multiplies with oneDNN
            of_rows = slopes @ weight
        else:
            of_rows = conv2d_weight(_image(weight), (*rows.shape, 1, 1), _image(slopes.T))[:, :, 0, 0]
        return of_rows, _times_transposed(slopes.T, rows.T)


def linear_on_cpu(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The same as `F.linear`."""
    rows = x.flatten(0, -2)
    has_few_rows = len(rows) < len(weight)
    if weight.numel() < _FEW_WEIGHTS or (x.dtype == torch.bfloat16 and not has_few_rows):
        return F.linear(x, weight, bias)
    multiply: Operation = _FewRows.apply if has_few_rows else _times_transposed
    y: Tensor = multiply(rows, weight).reshape(*x.shape[:-1], -1)
    return y if bias is None else y + bias
