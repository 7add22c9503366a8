"""Trains a run to its end: resumes, applies the schedule, and keeps the right snapshots.

The engine snapshots at the end of every window and runs on. When a window turns out to end a plateau, the
engine is stopped and restarted from that window's snapshot, so a rate drop never depends on timing.
"""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tqdm import tqdm

from d2c.caffe.prototxt import format_prototxt, read_solver
from d2c.caffe.schema import Message
from d2c.devices import CPU
from d2c.engines import Engine, Job, Saved, Step
from d2c.errors import UserError
from d2c.files import write_file
from d2c.runs.curves import Curves
from d2c.runs.prepare import START_WEIGHTS
from d2c.runs.run import Run
from d2c.runs.schedule import BEATS_CONSTANT, Schedule, plateau_schedule
from d2c.runs.snapshots import Snapshots
from python_layers.stopping import Patience

_SECONDS_AT_RISK = 120  # of training on a GPU, which a crash may lose


class DivergedError(UserError):
    """A loss is no longer finite."""


class Driver:
    def __init__(self, run: Run, engine: Engine, quiet: bool = False) -> None:
        self.run, self.engine, self.quiet = run, engine, quiet
        self.curves, self.snapshots = Curves(run.folder), Snapshots(run.folder)
        self.solver = read_solver(run.folder / "solver.prototxt")
        self.interrupted = False
        self._saved_at = time.monotonic()

    def _schedule(self) -> Schedule:
        record = self.run.record
        if not record.get("plateau"):
            return Schedule(tuple(self.solver.stepvalue), record["max_iter"])
        return plateau_schedule(
            self.curves, Patience(**record["plateau"]), record["max_iter"], record["constant_mae"], record["drop_by"]
        )

    def _best(self) -> int | None:
        return self.curves.best_iteration() if self.run.record.get("keep_best") else None

    def _record_schedule(self, schedule: Schedule) -> None:
        """The run's solver file replays the schedule so far under plain `caffe train`."""
        if self.run.record.get("plateau"):
            self.solver.stepvalue[:], self.solver.max_iter = schedule.drops, schedule.end
            write_file(self.run.folder / "solver.prototxt", format_prototxt(self.solver))

    def _session_solver(self, start: int) -> Message:
        solver = type(self.solver)()
        solver.CopyFrom(self.solver)
        solver.net, solver.snapshot_prefix = (
            str(self.run.folder / "train_val.prototxt"),
            str(self.snapshots.prefix),
        )
        solver.snapshot = self.run.record.get("window") or solver.snapshot or 1000
        solver.display, solver.average_loss, solver.test_compute_loss = 1, 1, True
        # At the end already, only the last validation is left to do.
        solver.snapshot_after_train = start < solver.max_iter
        if start >= solver.max_iter:
            solver.test_interval = start
        if solver.random_seed >= 0:  # or dropout would repeat its first masks after every restart
            solver.random_seed = (solver.random_seed + 7919 * start) % 2**31
        for field in ("solver_mode", "snapshot_format"):
            solver.ClearField(field)
        return solver

    def _job(self, start: int, schedule: Schedule) -> Job:
        folder, record = self.run.folder, self.run.record
        self.snapshots.prefix.parent.mkdir(exist_ok=True)
        write_file(folder / ".session.prototxt", format_prototxt(self._session_solver(start)))
        weights = folder / START_WEIGHTS
        return Job(
            folder / ".session.prototxt",
            Path(record.get("home", folder)),
            folder / "engine.log",
            (Path(record.get("layers", folder)),),
            self.snapshots.state(start) if start else None,
            weights if weights.exists() and not start else None,
            lambda iteration: self._needs_snapshot(iteration, schedule),
        )

    def _needs_snapshot(self, iteration: int, schedule: Schedule) -> bool:
        """On a GPU, writing a large snapshot can take longer than the window that it saves."""
        if self.engine.device == CPU or time.monotonic() - self._saved_at > _SECONDS_AT_RISK:
            return True
        return iteration == self._best() or self._schedule() != schedule

    def _train_from(self, start: int, schedule: Schedule, bar: tqdm) -> None:
        with closing(self.engine.train(self._job(start, schedule))) as events:
            for event in events:
                if isinstance(event, Saved):
                    if not self.snapshots.is_whole(event.iteration):
                        raise UserError(
                            f"{self.snapshots.state(event.iteration)} was not written whole; is the disk full?"
                        )
                    self.snapshots.prune(event.iteration, self._best())
                    self._saved_at = time.monotonic()
                    if self._schedule() != schedule:
                        return
                    continue
                if broken := [name for name, value in event.outputs.items() if not math.isfinite(value)]:
                    raise DivergedError(
                        f"training diverged: {broken[-1]} is not finite at iteration {event.iteration}. "
                        "The rate is likely too high for this net; start a new run with a lower one (--rate)."
                    )
                self.curves.add(event)
                if isinstance(event, Step):
                    bar.set_postfix_str(f"loss {event.outputs['loss']:.3f}, rate {event.rate:.2g}", refresh=False)
                    bar.update()

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        def stop(number: int, frame: object) -> None:
            self.interrupted = True
            self.engine.interrupt()

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = [signal.signal(number, stop) for number in numbers]
        try:
            yield
        finally:
            for number, handler in zip(numbers, before, strict=True):
                signal.signal(number, handler)

    def predicts_constant(self) -> bool:
        """Whether the last tenth of training did no better than guessing the median age."""
        errors = self.curves.means("age_mae", max(1, len(self.curves.steps) // 10))
        return bool(errors) and errors[-1][1] > BEATS_CONSTANT * self.run.record.get("constant_mae", math.inf)

    def train(self) -> Path:
        """The path of the run's model. After Ctrl-C or SIGTERM it snapshots and raises KeyboardInterrupt."""
        if "model" in self.run.record:
            return self.run.folder / str(self.run.record["model"])
        engines = self.run.record.get("engines", {}) | {self.engine.name: self.engine.version()}
        self.run.update(engines=engines)
        attempts = set()
        # Into a log file, a line now and then; on a terminal, a live bar.
        pace = 0.2 if sys.stderr.isatty() else 30
        with (
            self._catching_signals(),
            tqdm(desc=self.run.folder.name, mininterval=pace, disable=self.quiet) as bar,
        ):
            while True:
                start = self.snapshots.resume_point(at_most=len(self.curves.steps))
                self.curves.rewind(start)
                schedule = self._schedule()
                self._record_schedule(schedule)
                validated = not self.solver.test_iter or start in self.curves.validations
                if start >= schedule.end and validated:
                    break
                if self.interrupted:
                    raise KeyboardInterrupt(f"stopped at iteration {start}; the same command resumes")
                if start in attempts:
                    raise UserError(
                        f"the engine ended without passing iteration {start} (log: {self.run.folder / 'engine.log'})"
                    )
                attempts.add(start)
                bar.total = schedule.end
                bar.n = bar.last_print_n = start
                self._train_from(start, schedule, bar)
        self.snapshots.prune(start, self._best())
        best = self._best()
        model = self.snapshots.model(best if best and self.snapshots.model(best).exists() else start)
        self.curves.plot(self.run.folder / "curves.png")
        self.run.update(model=model.relative_to(self.run.folder).as_posix(), iterations=start)
        return model
