"""Runs trials side by side, each in its own process: on this machine's cores or GPUs, or on Slurm."""

import os
import pickle
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from d2c.errors import UserError, require_extra
from d2c.machine import core_count, die_with_parent
from d2c.studies.trial import Work

Outcome = tuple[Work, str | None]  # with the reason, if it failed
_INTERRUPTED = 130
_BYTES_PER_RUN = {"paper": 10e9, "small": 1.5e9}


def default_jobs(profile: str) -> int:
    """One run a core, as far as the memory goes: that trains more than one run on all cores."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(core_count(), int(memory / _BYTES_PER_RUN[profile])))


def _log_of(work: Work) -> Path:
    return work.folder.with_name(f"{work.folder.name}.log")


def _start(work: Work, gpu: int | None, threads: int) -> subprocess.Popen[bytes]:
    work.folder.parent.mkdir(parents=True, exist_ok=True)
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    with _log_of(work).open("w") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "d2c.studies.workers", pickle.dumps((work, gpu)).hex()],
            stdout=log,
            stderr=log,
            env=os.environ | limits,
            preexec_fn=die_with_parent,
        )


def _failure(work: Work) -> str | None:
    if work.result.exists():
        return None
    lines = _log_of(work).read_text(errors="replace").strip().splitlines() if _log_of(work).exists() else []
    return f"{lines[-1] if lines else 'it did not start'} (log: {_log_of(work)})"


def run_here(works: Sequence[Work], jobs: int, gpus: Sequence[int]) -> Iterator[Outcome]:
    slots: list[int | None] = [*gpus] or [None] * max(1, min(jobs, len(works)))
    free: SimpleQueue[int | None] = SimpleQueue()
    for slot in slots:
        free.put(slot)
    running: set[subprocess.Popen[bytes]] = set()

    def run(work: Work) -> Outcome:
        gpu = free.get()
        running.add(process := _start(work, gpu, max(1, core_count() // max(jobs, len(slots)))))
        process.wait()
        running.discard(process)
        free.put(gpu)
        return work, _failure(work)

    with ThreadPoolExecutor(len(slots)) as pool:
        try:
            for future in as_completed([pool.submit(run, work) for work in works]):
                yield future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for process in list(running):
                process.terminate()  # it snapshots first


class _SlurmTask:
    """submitit calls `checkpoint` at a pre-emption or at the time limit, and then requeues the job."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None

    def __call__(self, work: Work, gpu: int | None) -> None:
        self.process = _start(work, gpu, core_count())
        # Polled, because `checkpoint` runs in a signal handler and must be able to wait for the process too.
        while (status := self.process.poll()) is None:
            time.sleep(1)
        if status in (_INTERRUPTED, -signal.SIGTERM):  # Slurm told it to stop; returning would count as finished
            time.sleep(600)

    def checkpoint(self, work: Work, gpu: int | None) -> Any:
        from submitit.helpers import DelayedSubmission

        if self.process:
            self.process.terminate()
            self.process.wait(60)
        return DelayedSubmission(_SlurmTask(), work, gpu)

    __submitit_checkpoint__ = checkpoint  # the name that submitit documents; 1.5 still looks for the other


def parse_slurm(text: str) -> dict[str, str]:
    """partition=a,b,time=60 as sbatch options; a comma starts a new one only before NAME=."""
    options = [option.partition("=") for option in re.split(r",(?=[\w-]+=)", text)]
    if not all(name and value and "\n" not in value for name, _, value in options):
        raise UserError(f"--slurm takes sbatch options such as partition=gpu,time=240,gres=gpu:1, not {text!r}")
    return {name.replace("_", "-"): value for name, _, value in options}


def run_on_slurm(works: Sequence[Work], options: dict[str, str], logs: Path) -> Iterator[Outcome]:
    require_extra("slurm", "--slurm")
    import submitit

    if not works:
        return
    gpu = 0 if "gpu" in options.get("gres", "") or any(name.startswith("gpus") for name in options) else None
    try:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=1000)
        executor.update_parameters(job_name="d2c", time=24 * 60, additional_parameters=options)
        jobs = executor.map_array(_SlurmTask(), works, [gpu] * len(works))
    except RuntimeError as error:
        raise UserError(f"Slurm did not take the jobs: {error}") from error
    waiting = dict(zip(works, jobs, strict=True))
    try:
        while waiting:
            for work in [work for work, job in waiting.items() if work.result.exists() or job.done()]:
                del waiting[work]
                yield work, _failure(work)
            time.sleep(2)
    finally:
        for job in waiting.values():
            job.cancel(check=False)


if __name__ == "__main__":
    from d2c.cli import reporting_errors

    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Slurm's warning is for submitit, not for the engine
    with reporting_errors():
        given, device = pickle.loads(bytes.fromhex(sys.argv[1]))
        given.carry_out(device)
