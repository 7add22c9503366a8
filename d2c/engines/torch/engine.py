"""The PyTorch engine as the driver sees it."""

from collections.abc import Generator, Iterator
from pathlib import Path

import torch

from d2c.caffe.schema import Message
from d2c.devices import CPU, Device, choose_device
from d2c.engines import Event, Job, Saved, Validated
from d2c.engines.torch.context import tuning_for
from d2c.engines.torch.inference import TorchForward
from d2c.engines.torch.solver import Solver
from d2c.errors import UserError
from d2c.machine import keep_freed_memory

GPU_STEPS_PER_REPORT = 50  # a report makes the CPU wait until the GPU has caught up
_FIRST_WITH_BF16 = (8, 0)


def _is_due(iteration: int, interval: int) -> bool:
    return interval > 0 and iteration % interval == 0


class TorchEngine:
    name = "torch"

    def __init__(self, device: Device | None = None, bf16: bool = False, solver: Message | None = None) -> None:
        self.device, self.bf16 = choose_device(self, device, solver), bf16
        self._target = torch.device("cpu" if self.device == CPU else f"cuda:{self.device}")
        self._interrupted = False
        if bf16 and self.device != CPU and torch.cuda.get_device_capability(self._target) < _FIRST_WITH_BF16:
            raise UserError(f"{torch.cuda.get_device_name(self._target)} has no bf16; leave out --bf16")

    def gpu_count(self) -> int:
        return torch.cuda.device_count()

    def gpu_problem(self, gpu: int) -> str | None:
        if gpu >= self.gpu_count():
            return f"PyTorch {torch.__version__} sees {self.gpu_count()} CUDA devices."
        try:
            torch.ones(1, device=f"cuda:{gpu}").item()
        except RuntimeError as error:  # such as a driver or a GPU too old for this PyTorch
            return str(error).strip().partition("\n")[0]
        return None

    def version(self) -> str:
        where = "the CPU" if self.device == CPU else f"GPU {self.device} ({torch.cuda.get_device_name(self._target)})"
        precision = ", in bf16" if self.bf16 else ""
        return f"PyTorch {torch.__version__} on {where}{precision}"

    def interrupt(self) -> None:
        self._interrupted = True

    def train(self, job: Job) -> Generator[Event]:
        self._interrupted = False
        if self.device == CPU:
            keep_freed_memory()
        try:
            yield from self._solve(Solver(job, self._target, self.bf16), job)
        except torch.OutOfMemoryError as error:
            raise UserError("the GPU ran out of memory; a smaller --batch-size needs less") from error

    def _solve(self, solver: Solver, job: Job) -> Iterator[Event]:
        settings = solver.settings
        test_interval = settings.test_interval if settings.test_iter else 0
        report_interval = 1 if self.device == CPU else GPU_STEPS_PER_REPORT
        if _is_due(solver.iteration, test_interval) and (solver.iteration or settings.test_initialization):
            yield Validated(solver.iteration, solver.validate())
        last = solver.iteration >= settings.max_iter
        while not last:
            solver.step()
            iteration = solver.iteration
            last = self._interrupted or iteration == settings.max_iter
            if last or any(_is_due(iteration, every) for every in (report_interval, test_interval, settings.snapshot)):
                yield from solver.report()
            # Before the snapshot, as the result may decide whether that is needed.
            if _is_due(iteration, test_interval):
                yield Validated(iteration, solver.validate())
            periodic = _is_due(iteration, settings.snapshot) and (last or job.needs_snapshot(iteration))
            if periodic or (last and settings.snapshot_after_train):
                solver.snapshot()
                yield Saved(iteration)

    def load(self, net: Message, weights: Path, layer_folders: tuple[Path, ...] = ()) -> TorchForward:
        return TorchForward(net, weights, self._target, layer_folders, tuning_for(self._target))
