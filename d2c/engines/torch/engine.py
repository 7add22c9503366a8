"""The PyTorch engine as the driver sees it."""

from collections.abc import Generator
from pathlib import Path

import torch

from d2c.caffe.schema import Message
from d2c.engines import Event, Job, Saved, Validated
from d2c.engines.torch.inference import TorchForward
from d2c.engines.torch.solver import Solver
from d2c.errors import UserError
from d2c.machine import keep_freed_memory

_GPU_STEPS_PER_REPORT = 50


class TorchEngine:
    name = "torch"

    def __init__(self, gpu: int | None = None, bf16: bool = False) -> None:
        if gpu is not None and gpu >= torch.cuda.device_count():
            raise UserError(f"--gpu {gpu}: PyTorch {torch.__version__} sees {torch.cuda.device_count()} CUDA devices")
        self.device, self.bf16 = torch.device("cpu" if gpu is None else f"cuda:{gpu}"), bf16
        self._interrupted = False
        if gpu is None:
            keep_freed_memory()
        else:
            torch.backends.cudnn.benchmark = True

    def version(self) -> str:
        where = "CPU" if self.device.type == "cpu" else torch.cuda.get_device_name(self.device)
        return f"PyTorch {torch.__version__} ({where}{', bf16' * self.bf16})"

    def interrupt(self) -> None:
        self._interrupted = True

    def train(self, job: Job) -> Generator[Event, None, None]:
        self._interrupted = False
        try:
            yield from self._solve(Solver(job, self.device, self.bf16))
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
            if save or last or self.device.type == "cpu" or solver.iteration % _GPU_STEPS_PER_REPORT == 0:
                yield from solver.report()
            if save:
                solver.snapshot()
                yield Saved(solver.iteration)
            if stopping:
                return

    def load(self, net: Message, weights: Path, layer_folders: tuple[Path, ...] = ()) -> TorchForward:
        return TorchForward(net, weights, self.device, layer_folders, tuned=self.device.type == "cpu")
