"""What the CPU kernels share: how they are compiled, and how they read and write bf16, which numpy lacks."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
import torch

from python_layers.common import Array

# The two share one OpenMP pool, which numba widens to every core when it starts.
_threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
numba.set_num_threads(_threads)
torch.set_num_threads(_threads)


def compiled[Function: Callable[..., Any]](parallel: bool = False) -> Callable[[Function], Function]:
    # No flag that assumes finite numbers: a diverged run must still show as one.
    options = {"parallel": parallel, "fastmath": {"contract", "arcp", "afn", "reassoc", "nsz"}, "error_model": "numpy"}

    def compile_function(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # neither the installation nor the home folder can be written, as on many clusters
            return cast(Function, numba.njit(**options)(function))

    return compile_function


def as_array(tensor: torch.Tensor) -> Array:
    """The same memory. A bf16 number shows as the integer of its bits, which are the upper half of a float32's."""
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


@compiled()
def widen(stored: Array, values: Array) -> None:
    """Copy float32 or bf16 into float32. Both are contiguous."""
    source, target = stored.ravel(), values.ravel()
    bits = target.view(np.uint32)
    if stored.itemsize == 4:
        for index in range(len(source)):
            target[index] = source[index]
    else:
        for index in range(len(source)):
            bits[index] = np.uint32(source[index]) << np.uint32(16)


@compiled()
def narrow(values: Array, stored: Array) -> None:
    """Copy float32 into float32 or bf16. As in PyTorch, a tie is rounded to the even neighbour."""
    source, target = values.ravel(), stored.ravel()
    bits = source.view(np.uint32)
    if stored.itemsize == 4:
        for index in range(len(source)):
            target[index] = source[index]
    else:
        for index in range(len(source)):
            is_odd = (bits[index] >> np.uint32(16)) & np.uint32(1)
            target[index] = np.uint32(bits[index] + np.uint32(0x7FFF) + is_odd) >> np.uint32(16)
