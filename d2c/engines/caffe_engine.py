"""Real Caffe as an external program: the stock binary trains, and a pycaffe worker predicts."""

import signal
import subprocess
import tempfile
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, cast

import numpy as np

from d2c.caffe.failures import cause_of_failure
from d2c.caffe.process import SupervisedProcess
from d2c.caffe.prototxt import find_layer, layer_settings, read_net_if_possible, read_solver, with_fields
from d2c.caffe.runtime import Runtime, find_runtime
from d2c.caffe.schema import TEST, TRAIN, Message
from d2c.caffe.threads import thread_variables
from d2c.caffe.validation import validation_pass
from d2c.devices import CPU, Device
from d2c.engines import Event, Job
from d2c.engines.caffe_log import parse_log
from d2c.errors import UserError
from d2c.files import write_file
from d2c.nets.deploy import outputs_of
from python_layers.common import Array
from python_layers.solver_files import PARTS_VARIABLE
from python_layers.wire import receive, send


class CaffeForward:
    """A deploy net in a pycaffe process, which ends when its standard input does."""

    def __init__(
        self, runtime: Runtime, net: Message, weights: Path, device: Device, folders: tuple[Path, ...]
    ) -> None:
        self.outputs, self.weights = outputs_of(net), weights
        self.seconds = 0.0  # the last batch's time inside pycaffe
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        worker = [runtime.python, "-m", "python_layers.worker", str(weights.absolute()), str(device)]
        root = Path("/")  # `-m` would import from any other working folder
        self._process = subprocess.Popen(
            runtime.command(worker, folders, root, thread_variables(net, TEST)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=root,
            start_new_session=bool(runtime.prefix),
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)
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


def _fit_to_caffe(job: Job) -> tuple[Path, dict[str, str]]:
    """The solver file and the variables to run with. Caffe's validation is exact only in equal batches."""
    solver = read_solver(job.solver, strict=False)
    net = read_net_if_possible(job.home / solver.net)
    variables = thread_variables(net, TRAIN)
    validation = find_layer(net, "ValidationData")
    is_whole_pass = validation and list(solver.test_iter) == [layer_settings(validation).get("parts", 1)]
    if not is_whole_pass or (sizes := validation_pass(net, job.home)) is None:
        return job.solver, variables
    _, parts = sizes
    fitted = job.solver.with_name(f".caffe.{job.solver.name.lstrip('.')}")
    write_file(fitted, with_fields(job.solver.read_text(encoding="utf-8"), {"test_iter": str(parts)}))
    return fitted, variables | {PARTS_VARIABLE: str(parts)}


class CaffeEngine:
    name, bf16 = "caffe", False

    def __init__(self, device: Device | None = None, bf16: bool = False, solver: Message | None = None) -> None:
        if bf16:
            raise UserError("Caffe has no bf16; use --engine torch")
        self.runtime = find_runtime()
        self.device = self.runtime.choose_device(device, solver)
        self._process: SupervisedProcess | None = None
        self._interrupted = False

    def version(self) -> str:
        return self.runtime.describe(self.device)

    def interrupt(self) -> None:
        self._interrupted = True
        if self._process:
            self._process.send_signal(signal.SIGINT)

    def train(self, job: Job) -> Generator[Event]:
        solver, variables = _fit_to_caffe(job)
        arguments = [self.runtime.program("caffe"), "train", "-solver", str(solver)]
        gpu = None if self.device == CPU else self.device
        for flag, value in (("-snapshot", job.snapshot), ("-weights", job.weights), ("-gpu", gpu)):
            if value is not None:
                arguments += [flag, str(value)]
        kept: list[str] = []
        with (
            job.log.open("a", buffering=1, encoding="utf-8") as log,
            closing(SupervisedProcess(self.runtime, arguments, job.layer_folders, job.home, variables)) as process,
        ):

            def keep(line: str) -> None:
                kept.append(line)
                log.write(line)

            self._process, self._interrupted = process, False
            try:
                yield from parse_log((line.decode(errors="replace") for line in process.output), keep)
                status = process.wait()
            finally:
                self._process = None
        if status and not self._interrupted:
            raise UserError(f"Caffe stopped: {cause_of_failure(''.join(kept), status)} (log: {job.log})")

    def load(self, net: Message, weights: Path, layer_folders: tuple[Path, ...] = ()) -> CaffeForward:
        return CaffeForward(self.runtime, net, weights, self.device, layer_folders)
