"""Runs trials as Slurm array jobs, which snapshot and are requeued when they lose their node."""

import math
import re
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from d2c.devices import CPU, Device
from d2c.errors import UserError, require_extra
from d2c.machine import core_count
from d2c.studies.work import Work
from d2c.studies.workers import INTERRUPTED, Outcome, failure_of, start_worker

_DEFAULT_TIME = "24:00:00"
_CORES_ON_CPU, _CORES_BESIDE_GPU = 8, 4
_LEAST_GIGABYTES = 4  # for PyTorch itself, and for scoring a large set
_MEMORY_MARGIN = 1.25  # Slurm kills a job that passes its request
_CUDA_BYTES = 4e9  # what CUDA's libraries take of the host's memory
_LONGEST_WARNING = 900  # seconds for the present step and a snapshot, on a slow shared disk


def parse_slurm(text: str) -> dict[str, str]:
    """partition=a,b,time=60 as sbatch options; a comma starts a new one only before NAME=."""
    parts = [option.partition("=") for option in re.split(r",(?=[\w-]+=)", text)]
    if not all(name and value and "\n" not in value for name, _, value in parts):
        raise UserError(f"--slurm takes sbatch options such as partition=gpu,time=240,gres=gpu:1, not {text!r}")
    options = {name.replace("_", "-"): value for name, _, value in parts}
    warning_seconds(options.get("time", _DEFAULT_TIME))
    return options


def warning_seconds(time_limit: str) -> int:
    """How long before its time limit a job is told to snapshot: a quarter of the limit, at most."""
    if time_limit.upper() in ("0", "INFINITE", "UNLIMITED"):
        return _LONGEST_WARNING
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time_limit)):
        raise UserError(f"--slurm: time={time_limit} is neither minutes nor [DAYS-]HOURS:MINUTES:SECONDS")
    days, numbers = match[1], [int(number) for number in match[2].split(":")]
    units = (3600, 60, 1) if days or len(numbers) == 3 else (60, 1)
    seconds = 86400 * int(days or 0) + sum(number * unit for number, unit in zip(numbers, units, strict=False))
    return min(_LONGEST_WARNING, seconds // 4)


def _largest_node(partition: str | None) -> tuple[int, int]:
    """The most cores and megabytes that a node offers. Slurm refuses a job that asks for more."""
    command = ["sinfo", "--noheader", "--exact", "--format=%P %c %m"]
    listed = subprocess.run(command + ([f"--partition={partition}"] if partition else []), capture_output=True)
    nodes = [line.split() for line in listed.stdout.decode().splitlines()]
    if not partition:
        nodes = [node for node in nodes if node[0].endswith("*")]  # the default partition
    if not nodes:
        cause = listed.stderr.decode().strip() or f"it has no partition {partition or 'by default'}"
        raise UserError(f"Slurm did not take the jobs: {cause}")
    megabytes, cores = max((int(node[2]), int(node[1])) for node in nodes)
    return cores, megabytes


def resources(memory: int, device: Device, options: dict[str, str], node: tuple[int, int]) -> dict[str, str]:
    """The memory and cores to ask for, unless the user's options already do."""
    most_cores, most_megabytes = node
    request = {}
    if not any(name in options for name in ("mem", "mem-per-cpu", "mem-per-gpu")):
        needed = _MEMORY_MARGIN * memory + (0 if device == CPU else _CUDA_BYTES)
        # Rounded up to a power of two, so that like runs share an array.
        gigabytes = 2 ** math.ceil(math.log2(max(_LEAST_GIGABYTES, needed / 2**30)))
        request["mem"] = f"{min(1024 * gigabytes, most_megabytes)}M"
    if not any(name in options for name in ("cpus-per-task", "cpus-per-gpu")):
        request["cpus-per-task"] = str(min(most_cores, _CORES_ON_CPU if device == CPU else _CORES_BESIDE_GPU))
    return request


class SlurmTask:
    """submitit calls `checkpoint` at a pre-emption or before the time limit, and then requeues the job."""

    def __init__(self, patience: float) -> None:
        self.patience = patience  # seconds for the worker to snapshot
        self.process: subprocess.Popen[bytes] | None = None

    def __call__(self, work: Work, device: Device) -> None:
        self.process = start_worker(work, device, core_count())
        # Polled, because `checkpoint` runs in a signal handler and must be able to wait for the process too.
        while (status := self.process.poll()) is None:
            time.sleep(1)
        if status in (INTERRUPTED, -signal.SIGTERM):  # Slurm told it to stop; returning would count as finished
            time.sleep(600)

    def checkpoint(self, work: Work, device: Device) -> Any:
        from submitit.helpers import DelayedSubmission

        if self.process:
            self.process.terminate()
            try:
                self.process.wait(self.patience)
            except subprocess.TimeoutExpired:  # the requeued job starts from the snapshot before
                self.process.kill()
        return DelayedSubmission(SlurmTask(self.patience), work, device)

    __submitit_checkpoint__ = checkpoint  # the name that submitit documents; 1.5 still looks for the other


def _submit(works: Sequence[Work], device: Device, options: dict[str, str], logs: Path) -> list[Any]:
    import submitit

    warning = warning_seconds(options["time"])
    try:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=1000)
        executor.update_parameters(job_name="d2c", signal_delay_s=warning, additional_parameters=options)
        # The last fifth of the warning is left for the requeue itself.
        return executor.map_array(SlurmTask(0.8 * warning), works, [device] * len(works))
    except RuntimeError as error:
        raise UserError(f"Slurm did not take the jobs: {error}") from error


def run_on_slurm(works: Sequence[Work], options: dict[str, str], logs: Path, cpu: bool = False) -> Iterator[Outcome]:
    """A job that asks Slurm for a GPU trains on it, unless `cpu` is set."""
    require_extra("slurm", "--slurm")
    if not works:
        return
    has_gpu = "gpu" in options.get("gres", "") or any(name.startswith("gpus") for name in options)
    device: Device = 0 if has_gpu and not cpu else CPU
    node = _largest_node(options.get("partition"))
    arrays: dict[tuple[tuple[str, str], ...], list[Work]] = defaultdict(list)
    for work in works:
        arrays[tuple(resources(work.memory, device, options, node).items())].append(work)
    waiting: dict[Work, Any] = {}
    try:
        for request, members in arrays.items():
            full = {"time": _DEFAULT_TIME} | dict(request) | options
            where = "the CPU" if device == CPU else "a GPU"
            asked = ", ".join(f"{name}={value}" for name, value in full.items())
            print(f"Using {where} on Slurm for {len(members)} runs ({asked})", file=sys.stderr, flush=True)
            waiting |= zip(members, _submit(members, device, full, logs), strict=True)
        while waiting:
            for work in [work for work, job in waiting.items() if work.result.exists() or job.done()]:
                del waiting[work]
                yield work, failure_of(work)
            time.sleep(2)
    finally:
        for job in waiting.values():
            job.cancel(check=False)
