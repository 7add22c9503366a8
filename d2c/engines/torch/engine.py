"""The PyTorch engine as the driver sees it."""

from collections.abc import Generator
from pathlib import Path

import torch

from d2c.caffe.schema import Message
from d2c.devices import CPU, Device, choose_device
from d2c.engines import Event, Job, Saved, Validated
from d2c.engines.torch.inference import TorchForward
from d2c.engines.torch.solver import Solver
from d2c.errors import UserError
from d2c.machine import keep_freed_memory

_GPU_STEPS_PER_REPORT = 50


class TorchEngine:
    name = "torch"

    def __init__(self, device: Device | None = None, bf16: bool = False, solver: Message | None = None) -> None:
        self.device, self.bf16 = choose_device(self, device, solver), bf16
        self.target = torch.device("cpu" if self.device == CPU else f"cuda:{self.device}")
        self._interrupted = False
        if self.device == CPU:
            keep_freed_memory()
        else:
            torch.backends.cudnn.benchmark = True

    def gpu_count(self) -> int:
        return torch.cuda.device_count()

    def gpu_problem(self, gpu: int) -> str | None:
        if gpu >= self.gpu_count():
            return f"PyTorch {torch.__version__} sees {self.gpu_count()} CUDA devices."
        return None

    def version(self) -> str:
        where = "CPU" if self.target.type == "cpu" else torch.cuda.get_device_name(self.target)
        return f"PyTorch {torch.__version__} ({where}{', bf16' * self.bf16})"

    def interrupt(self) -> None:
        self._interrupted = True

    def train(self, job: Job) -> Generator[Event, None, None]:
        self._interrupted = False
        try:
            yield from self._solve(Solver(job, self.target, self.bf16))
        except torch.OutOfMemoryError as error:
            raise UserError("the GPU ran out of memory; a smaller --batch-size needs less") from error

    def _solve(self, solver: Solver) -> Generator[Event, None, None]:
        settings = solver.settings
        while True:
            due = settings.test_iter and settings.test_interval and solver.iteration % settings.test_interval == 0
            if due and (solver.iteration or settings.test_initialization):
                yield Validated(solver.iteration, solver.validate())
            if solver.iteration >= settings.max_iter:
                return
            solver.step()
            stopping = self._interrupted
            last = stopping or solver.iteration == settings.max_iter
            save = (settings.snapshot and solver.iteration % settings.snapshot == 0) or (
                last and settings.snapshot_after_train
            )
            if save or last or self.target.type == "cpu" or solver.iteration % _GPU_STEPS_PER_REPORT == 0:
                yield from solver.report()
            if save:
                solver.snapshot()
                yield Saved(solver.iteration)
            if stopping:
                return

    def load(self, net: Message, weights: Path, layer_folders: tuple[Path, ...] = ()) -> TorchForward:
        return TorchForward(net, weights, self.target, layer_folders, tuned=self.target.type == "cpu")
