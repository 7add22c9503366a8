"""Convolution with fewer multiplications, by a Fourier transform along the rows.

A row's convolution is one complex product per frequency, and a complex product is three real ones. So a row of 27
under a kernel of 5 takes 43 products, not 135. The transforms are nearly orthogonal, and lose no accuracy in float32.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from d2c.engines.torch.context import Operation


def _transforms(width: int, kernel: int) -> tuple[Tensor, Tensor, Tensor]:
    """Matrices X, W and Y such that Y @ ((X @ row) * (W @ taps)) is the row's convolution, padded to keep its width."""
    pad = kernel // 2
    period = width + pad  # what wraps round lands in the padding
    products = []  # a frequency, a phase and a weight each
    for cycles in range(period // 2 + 1):
        frequency = 2 * math.pi * cycles / period
        if cycles == 0 or 2 * cycles == period:  # these are real
            products.append((frequency, 0.0, 1 / period))
        else:
            products += [(frequency, 2 * math.pi * third / 3, 8 / 3 / period) for third in range(3)]
    frequencies, phases, weights = torch.tensor(products, dtype=torch.float64).T[:, :, None]
    columns, taps = torch.arange(width), torch.arange(kernel) - pad
    return (
        torch.cos(phases - frequencies * columns),
        torch.cos(phases + frequencies * taps),
        (weights * torch.cos(frequencies * columns - 2 * phases)).T,
    )


class _RowTransform(torch.autograd.Function):
    """`matrix @ row` for each row. Autograd's own backward would copy the transposed matrix once for every row."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, rows: Tensor) -> Tensor:
        context.transposed = matrix.T.contiguous()
        return matrix.expand(len(rows), -1, -1).bmm(rows)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[None, Tensor]:
        return None, context.transposed.expand(len(slopes), -1, -1).bmm(slopes)


_transform_rows: Operation = _RowTransform.apply


class SpectralConvolution:
    """For channels-last maps, stride 1, and padding that keeps the size."""

    def __init__(self, width: int, kernel: int, group: int, dtype: torch.dtype) -> None:
        self.of_rows, self.of_taps, self.inverse = (one.to(dtype).contiguous() for one in _transforms(width, kernel))
        self.group = group

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        (count, _, height, width), (outputs, inputs, kernel, _) = x.shape, weight.shape
        rows, products = count * height, len(self.of_rows)
        spectra = _transform_rows(self.of_rows, x.to(weight.dtype).permute(0, 2, 3, 1).reshape(rows, width, -1))
        taps = self.of_taps @ weight.permute(3, 0, 2, 1).reshape(kernel, -1)
        # Each product is a convolution of its own down the columns, and so a group of one large convolution.
        summed = F.conv2d(
            spectra.view(count, 1, height, -1).permute(0, 3, 1, 2),
            taps.view(products * outputs, 1, kernel, inputs).permute(0, 3, 1, 2),
            padding=(0, kernel // 2),
            groups=products * self.group,
        )
        y: Tensor = _transform_rows(self.inverse, summed.permute(0, 2, 3, 1).reshape(rows, products, outputs))
        if bias is not None:
            y += bias
        return y.view(count, height, width, outputs).permute(0, 3, 1, 2)
