"""Real Caffe as an external program: the stock binary trains, and a pycaffe worker predicts."""

import signal
import subprocess
import tempfile
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

import numpy as np

from d2c.caffe.runtime import Runtime, find_runtime
from d2c.caffe.schema import Message
from d2c.devices import Device, choose_device
from d2c.engines import Event, Job
from d2c.engines.caffe_log import cause_of_failure, parse_log
from d2c.errors import UserError
from d2c.machine import die_with_parent
from d2c.nets.deploy import outputs_of
from python_layers.common import Array
from python_layers.wire import receive, send


class CaffeForward:
    def __init__(
        self, runtime: Runtime, net: Message, weights: Path, gpu: int | None, folders: tuple[Path, ...]
    ) -> None:
        self.outputs, self.weights = outputs_of(net), weights
        self.seconds = 0.0  # the last batch's time inside pycaffe
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        worker = [
            runtime.python,
            "-m",
            "python_layers.worker",
            str(weights.absolute()),
            str(-1 if gpu is None else gpu),
        ]
        self._process = subprocess.Popen(
            runtime.command(worker, folders),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd="/",  # `-m` would import from the working folder
            start_new_session=True,
        )
        self._requests, self._answers = (
            cast(IO[bytes], self._process.stdin),
            cast(IO[bytes], self._process.stdout),
        )
        with suppress(BrokenPipeError):
            send(self._requests, {"net": np.frombuffer(net.SerializeToString(), np.uint8)})

    def __call__(self, images: Array) -> dict[str, Array]:
        with suppress(BrokenPipeError):
            send(self._requests, {"images": images, **dict.fromkeys(self.outputs, np.zeros(0))})
        answer = receive(self._answers)
        if not answer:
            status = self._process.wait()
            self._log.seek(0)
            cause = cause_of_failure(self._log.read().decode(errors="replace"), status)
            raise UserError(f"Caffe could not run {self.weights}: {cause}")
        self.seconds = float(answer.pop("seconds")[0])
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._log.close()


class CaffeEngine:
    name, bf16 = "caffe", False

    def __init__(self, device: Device | None = None, bf16: bool = False, solver: Message | None = None) -> None:
        if bf16:
            raise UserError("Caffe has no bf16; use --engine torch")
        self.runtime = find_runtime()
        self.device = choose_device(self.runtime, device, solver)
        self.gpu = self.device if isinstance(self.device, int) else None
        self._process: subprocess.Popen[str] | None = None
        self._interrupted = False

    def version(self) -> str:
        where = "the CPU" if self.gpu is None else f"GPU {self.gpu}"
        return f"{self.runtime.description} on {where}"

    def interrupt(self) -> None:
        self._interrupted = True
        if self._process:
            self._process.send_signal(signal.SIGINT)

    def train(self, job: Job) -> Generator[Event, None, None]:
        arguments = [self.runtime.program("caffe"), "train", "-solver", str(job.solver)]
        for flag, value in (("-snapshot", job.snapshot), ("-weights", job.weights), ("-gpu", self.gpu)):
            arguments += [] if value is None else [flag, str(value)]
        kept: list[str] = []
        with (
            job.log.open("a", buffering=1, encoding="utf-8") as log,
            subprocess.Popen(
                self.runtime.command(arguments, job.layer_folders),
                cwd=job.home,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,  # Ctrl-C reaches it once, through `interrupt`
                preexec_fn=die_with_parent,
            ) as process,
        ):

            def keep(line: str) -> None:
                kept.append(line)
                log.write(line)

            self._process, self._interrupted = process, False
            try:
                yield from parse_log(cast(IO[str], process.stdout), keep)
                status = process.wait()
            finally:
                self._process = None
                process.kill()
        if status and not self._interrupted:
            raise UserError(f"Caffe stopped: {cause_of_failure(''.join(kept), status)} (log: {job.log})")

    def load(self, net: Message, weights: Path, layer_folders: tuple[Path, ...] = ()) -> CaffeForward:
        return CaffeForward(self.runtime, net, weights, self.gpu, layer_folders)
