"""What only a CUDA device needs: Caffe's arithmetic, fused kernels and a recorded step."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor


@contextmanager
def exact_arithmetic(device: torch.device) -> Iterator[None]:
    """Real float32, and the same kernels in every process, so that a resumed run repeats an unbroken one.

    By default PyTorch convolves in TF32, which has 10 bits of mantissa and moves gradients by percents.
    The settings are the process's, so they are put back.
    """
    if device.type != "cuda":
        yield
        return
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with (
            torch.cuda.device(device),
            torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False),
        ):
            yield
    finally:
        torch.set_float32_matmul_precision(precision)


class Fused:
    """A function whose steps `torch.compile` joins into few kernels, in training on a GPU.

    Only memory-bound pieces are fused. Compiling a whole net takes longer than training a small one.
    """

    compiler_works: ClassVar[bool] = True

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self._compiled: Callable[..., Tensor] | None = None

    def __call__(self, x: Tensor, *arguments: Any) -> Tensor:
        # Without gradients this is validation or prediction, whose changing sizes would each be compiled.
        if not (x.is_cuda and torch.is_grad_enabled() and Fused.compiler_works):
            return self.function(x, *arguments)
        return self.compiled(x, *arguments)

    def compiled(self, *arguments: Any) -> Tensor:
        from torch._dynamo.exc import TorchDynamoException

        try:
            self._compiled = self._compiled or torch.compile(self.function, dynamic=False)
            return self._compiled(*arguments)
        except TorchDynamoException as error:
            Fused.compiler_works = False
            cause = str(error).strip().partition("\n")[0]
            print(f"Training more slowly, as torch.compile needs Triton and a C compiler: {cause}", file=sys.stderr)
            return self.function(*arguments)


class Recorded[Result]:
    """A function of named tensors, recorded as a CUDA graph and replayed without Python.

    The function must not read from the device. Each replay overwrites the tensors that the last one returned.
    """

    def __init__(self, function: Callable[[dict[str, Tensor]], Result]) -> None:
        self.function = function
        self._stream = torch.cuda.Stream()
        self._inputs: dict[str, Tensor] = {}
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, inputs: dict[str, Tensor]) -> Result:
        if not self._inputs:
            return self._warm_up(inputs)
        for name, tensor in inputs.items():
            self._inputs[name].copy_(tensor)
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._result = self.function(self._inputs)
        self._graph.replay()
        return self._result

    def _warm_up(self, inputs: dict[str, Tensor]) -> Result:
        """The first call is a real one: kernels cannot be compiled or chosen during a recording."""
        self._inputs = inputs
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self.function(inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result
