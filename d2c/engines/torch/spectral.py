"""Convolution with fewer multiplications, by a Fourier transform along the rows or of a whole small map.

A convolution is one complex product per frequency, and a complex product is three real ones. So a row of 27 under a
kernel of 5 takes 43 products, not 135, and a 13x13 map under a 3x3 kernel takes 292, not 1,521. The transforms are
nearly orthogonal, and lose no accuracy in float32.
"""

import itertools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from d2c.engines.torch.context import Operation

_TRAFFIC = 24  # multiplications that take as long as moving one number of the weights' spectra through memory


def _places(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    return list(itertools.product(*map(range, shape)))


def _transforms(shape: tuple[int, ...], kernel: int, dtype: torch.dtype) -> list[Tensor]:
    """Matrices X, W and Y such that Y @ ((X @ pixels) * (W @ taps)) is the convolution, padded to keep the shape."""
    pad = kernel // 2
    periods = tuple(side + pad for side in shape)  # what wraps round lands in the padding
    share = 1 / math.prod(periods)
    products = []  # a phase, a weight and the cycles along each axis
    for cycles in _places(periods):
        conjugate = tuple(-count % period for count, period in zip(cycles, periods, strict=True))
        if cycles == conjugate:  # this frequency is real
            products.append((0.0, share, *cycles))
        elif cycles < conjugate:
            products += [(2 * math.pi * third / 3, 8 / 3 * share, *cycles) for third in range(3)]
    table = torch.tensor(products, dtype=torch.float64)
    phases, weights, frequencies = table[:, :1], table[:, 1:2], 2 * math.pi * table[:, 2:] / torch.tensor(periods)
    at_pixels = frequencies @ torch.tensor(_places(shape)).double().T
    at_taps = frequencies @ (torch.tensor(_places((kernel,) * len(shape))).double().T - pad)
    matrices = (phases - at_pixels).cos(), (phases + at_taps).cos(), (weights * (at_pixels - 2 * phases).cos()).T
    return [matrix.to(dtype).contiguous() for matrix in matrices]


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


class RowSpectra:
    """For channels-last maps, stride 1, and padding that keeps the size."""

    def __init__(self, width: int, kernel: int, group: int, dtype: torch.dtype) -> None:
        self.of_rows, self.of_taps, self.inverse = _transforms((width,), kernel, dtype)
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


class _Reorder(torch.autograd.Function):
    """A contiguous copy with the axes in another order. Autograd's own backward would leave the gradient strided."""

    @staticmethod
    def forward(context: Any, x: Tensor, order: tuple[int, ...]) -> Tensor:
        context.back = [order.index(axis) for axis in range(len(order))]
        return x.permute(order).clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, None]:
        return slopes.permute(context.back).contiguous(), None


_reorder: Operation = _Reorder.apply


class MapSpectra:
    """As RowSpectra, for maps so small that one matrix transforms all their pixels."""

    def __init__(self, shape: tuple[int, ...], kernel: int, group: int) -> None:
        self.of_maps, self.of_taps, self.inverse = _transforms(shape, kernel, torch.float32)
        self.group = group

    @staticmethod
    def share_of_work(shape: tuple[int, ...], outputs: int, kernel: int, group: int) -> float:
        """Its work, transforms included, as a share of a plain convolution's."""
        count, channels, height, width = shape
        pixels, links = height * width, channels * outputs // group
        products = 1.5 * (height + kernel // 2) * (width + kernel // 2)
        for_each_product = count * links + count * pixels * (channels + outputs) + (kernel**2 + _TRAFFIC) * links
        return products * for_each_product / (count * pixels * kernel**2 * links)

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        (count, _, height, width), (outputs, inputs, kernel, _) = x.shape, weight.shape
        pixels = _reorder(x.permute(0, 2, 3, 1).reshape(count, -1, inputs), (1, 0, 2))
        spectra = (self.of_maps @ pixels.view(height * width, -1)).view(-1, count, inputs)
        kernels = _reorder(weight.permute(0, 2, 3, 1).reshape(self.group, -1, kernel**2, inputs), (2, 0, 3, 1))
        taps = (self.of_taps @ kernels.view(kernel**2, -1)).view(len(spectra), inputs, -1)
        summed = self.inverse @ spectra.bmm(taps).view(len(self.of_maps), -1)
        y: Tensor = _reorder(summed.view(height * width * self.group, count, -1), (1, 0, 2))
        y = y.view(count, height, width, outputs)
        return (y if bias is None else y + bias).permute(0, 3, 1, 2)
