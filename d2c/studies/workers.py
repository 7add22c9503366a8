"""Runs trials side by side on this machine's cores or GPUs, each in a process of its own."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from d2c.devices import CPU, Device
from d2c.engines import Engine, open_engine
from d2c.errors import UserError, reporting_errors
from d2c.machine import core_count, memory_bytes
from d2c.nvidia import visible_gpus
from d2c.studies.work import Work

Outcome = tuple[Work, str | None]  # with the reason, if it failed
INTERRUPTED = 130  # a worker's exit status once it has been told to stop
_USABLE_MEMORY = 0.9  # the rest is for the system and for the dataset's pages


def open_engines(name: str | None, devices: Sequence[Device], bf16: bool) -> list[Engine]:
    """One on each of `devices`. With none named, one on each GPU that works, or else one on the CPU."""
    if devices:
        return [open_engine(name, device, bf16) for device in dict.fromkeys(devices)]
    engines = [open_engine(name, None, bf16)]
    if isinstance(first := engines[0].device, int):
        for gpu in range(first + 1, len(visible_gpus())):
            with suppress(UserError):
                engines.append(open_engine(name, gpu, bf16))
    return engines


def _log_of(work: Work) -> Path:
    return work.folder.with_name(f"{work.folder.name}.log")


def thread_limit(share: int) -> dict[str, str]:
    """A worker's share of the cores, in the variable that PyTorch, MKL and OpenBLAS all obey.

    A user's lower limit stands: they may share the cores with other work, and there waiting threads cost tenfold.
    """
    given = os.environ.get("OMP_NUM_THREADS", "")
    return {"OMP_NUM_THREADS": str(min(share, int(given) or share) if given.isdecimal() else share)}


def start_worker(work: Work, device: Device, threads: int) -> subprocess.Popen[bytes]:
    """The worker reads its work from standard input, and stops if that closes, as it does when we die."""
    work.folder.parent.mkdir(parents=True, exist_ok=True)
    with _log_of(work).open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "d2c.studies.workers"],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=os.environ | thread_limit(threads),
        )
    pipe = cast(IO[bytes], process.stdin)
    with suppress(BrokenPipeError):  # its log says why it did not start
        pickle.dump((work, device), pipe)
        pipe.flush()
    return process


def failure_of(work: Work) -> str | None:
    if work.result.exists():
        return None
    lines = _log_of(work).read_text(errors="replace").strip().splitlines() if _log_of(work).exists() else []
    return f"{lines[-1] if lines else 'it did not start'} (log: {_log_of(work)})"


@dataclass(frozen=True)
class Place:
    """What a running trial holds."""

    device: Device
    threads: int
    memory: int


@dataclass(frozen=True)
class Machine:
    devices: Sequence[Device]
    cores: int
    memory: float
    jobs: int | None  # on each device, if the user says how many

    def place(self, memory: int, taken: Sequence[Place], left: int) -> Place | None:
        """Where a trial that needs `memory` can start beside those that run, or None if it must wait.

        One run a core trains more than one run on all cores. So a run gets more threads only when few such runs
        fit in memory, or when few are `left`, counting those that run.
        """
        on_cpu = CPU in self.devices
        per_device = self.jobs or (self.cores if on_cpu else 1)
        device = min(self.devices, key=lambda one: sum(place.device == one for place in taken))
        if sum(place.device == device for place in taken) >= per_device:
            return None
        side_by_side = min(left, per_device * len(self.devices))
        # A user's own number is obeyed, and on a GPU the net is not in this memory.
        if self.jobs or not on_cpu:
            return Place(device, max(1, self.cores // side_by_side), memory)
        threads = self.cores // min(side_by_side, max(1, int(self.memory // memory)))
        if not taken:
            return Place(device, threads, memory)
        free_cores = self.cores - sum(place.threads for place in taken)
        if free_cores < 1 or sum(place.memory for place in taken) + memory > self.memory:
            return None
        return Place(device, min(threads, free_cores), memory)


def run_here(works: Sequence[Work], devices: Sequence[Device], jobs: int | None = None) -> Iterator[Outcome]:
    machine = Machine(devices, core_count(), _USABLE_MEMORY * memory_bytes(), jobs)
    if CPU in devices and (too_large := [work for work in works if work.memory > memory_bytes()]):
        print(
            f"{too_large[0].name} may need {too_large[0].memory / 1e9:.0f} GB of memory, and there are "
            f"{memory_bytes() / 1e9:.0f}. If it is killed, use a GPU, --engine torch or a smaller --batch-size.",
            file=sys.stderr,
        )
    waiting = list(works)
    running: dict[subprocess.Popen[bytes], tuple[Work, Place]] = {}
    try:
        while waiting or running:
            taken = [place for _, place in running.values()]
            if waiting and (place := machine.place(waiting[0].memory, taken, len(waiting) + len(running))):
                work = waiting.pop(0)
                running[start_worker(work, place.device, place.threads)] = work, place
                continue
            time.sleep(0.05)
            for process in [process for process in running if process.poll() is not None]:
                process.communicate()  # closes the pipe
                work, _ = running.pop(process)
                yield work, failure_of(work)
    finally:
        for process in running:
            process.terminate()  # it snapshots first
        for process in running:
            process.wait()


def _end_with_parent() -> None:
    """An orphan would hold its run's lock, and the same command could not resume."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(INTERRUPTED)


def _work() -> None:
    if hasattr(signal, "SIGUSR2"):  # Slurm's warning is for submitit, not for the engine
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    work, device = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with reporting_errors():
        work.run(device)


if __name__ == "__main__":
    _work()
