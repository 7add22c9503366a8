"""Trains a run to its end: resumes, applies the schedule, and keeps the right snapshots.

The engine snapshots at the end of every window and runs on. When a window turns out to end a plateau, the
engine is stopped and restarted from that window's snapshot, so an lr drop never depends on timing.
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
from d2c.runs.folder import RunFolder, engine_label
from d2c.runs.schedule import BEATS_CONSTANT, Schedule, plateau_schedule
from d2c.runs.tensorboard import TensorBoardLog

_SECONDS_AT_RISK = 120  # of training on a GPU, which a crash may lose
_OWN_SOLVER_WINDOW = 1000  # where a user's solver asks for no snapshots


class DivergedError(UserError):
    """A loss is no longer finite."""


def predicts_constant(run: RunFolder) -> bool:
    """Whether the last tenth of training did no better than guessing the median age."""
    curves = run.read_curves()
    errors = curves.means("age_mae", max(1, len(curves.steps) // 10))
    return bool(errors) and errors[-1][1] > BEATS_CONSTANT * (run.record.constant_mae or math.inf)


class Driver:
    def __init__(self, run: RunFolder, engine: Engine, quiet: bool = False, tensorboard: bool = False) -> None:
        self.run, self.engine, self.quiet = run, engine, quiet
        self.curves, self.snapshots = run.read_curves(), run.snapshots
        self.solver = read_solver(run.solver_file)
        self.rules = spec.schedule if (spec := run.spec) else None
        self.cap = run.cap
        self.board = TensorBoardLog(run.tensorboard) if tensorboard else None
        self.interrupted = False
        self._saved_at = time.monotonic()

    def _schedule(self) -> Schedule:
        rules, record = self.rules, self.run.record
        if rules is None or rules.policy != "plateau":
            return Schedule(tuple(self.solver.stepvalue), self.cap)
        constant_mae = record.constant_mae or math.inf
        schedule = plateau_schedule(self.curves, rules.plateau_rule, self.cap, constant_mae, rules.drop_iterations)
        # Whoever raises the cap wants those iterations, so no plateau ends such a run.
        return Schedule(schedule.drops, self.cap) if record.later_caps else schedule

    def _best(self) -> int | None:
        return self.curves.best_iteration() if self.rules and self.rules.keep_best else None

    def _prune(self, latest: int) -> None:
        self.run.update(snapshot=latest)
        self.snapshots.prune(latest, keep={self._best(), *self.run.record.earlier_models})
        if self.board:
            self.board.catch_up(self.curves, latest)

    def _record_schedule(self, schedule: Schedule) -> None:
        """The run's solver file replays the schedule so far under plain `caffe train`."""
        if schedule != Schedule(tuple(self.solver.stepvalue), self.solver.max_iter):
            self.solver.stepvalue[:], self.solver.max_iter = schedule.drops, schedule.end
            comment = f"Run this from {self.run.record.home}" if self.run.record.home else ""
            write_file(self.run.solver_file, format_prototxt(self.solver, comment))

    def _session_solver(self, start: int) -> Message:
        solver = type(self.solver)()
        solver.CopyFrom(self.solver)
        solver.net, solver.snapshot_prefix = str(self.run.net_file), str(self.snapshots.prefix)
        solver.snapshot = self.rules.window if self.rules else solver.snapshot or _OWN_SOLVER_WINDOW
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
        run = self.run
        self.snapshots.folder.mkdir(exist_ok=True)
        write_file(run.session_solver_file, format_prototxt(self._session_solver(start)))
        return Job(
            run.session_solver_file,
            run.home,
            run.log_file,
            run.layer_folders,
            snapshot=self.snapshots.state(start) if start else None,
            weights=run.start_weights if run.record.start and not start else None,
            needs_snapshot=lambda iteration: self._needs_snapshot(iteration, schedule),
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
                        state = self.snapshots.state(event.iteration)
                        raise UserError(f"{state} was not written whole; is the disk full?")
                    self._prune(event.iteration)
                    self._saved_at = time.monotonic()
                    if self._schedule() != schedule:
                        return
                    continue
                if broken := [name for name, value in event.outputs.items() if not math.isfinite(value)]:
                    raise DivergedError(
                        f"training diverged: {broken[-1]} is not finite at iteration {event.iteration}. "
                        "The lr is likely too high for this net; start a new run with a lower one (--lr)."
                    )
                self.curves.add(event)
                if isinstance(event, Step):
                    bar.set_postfix_str(f"loss {event.outputs['loss']:.3f}, lr {event.lr:.2g}", refresh=False)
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

    def _rewind(self) -> int:
        """Go back to the latest whole snapshot. Only what came after the last acknowledged one is ever dropped."""
        start = self.snapshots.resume_point(at_most=len(self.curves.steps))
        saved = self.run.record.snapshot
        if start < saved and self.snapshots.model(saved).exists():
            raise UserError(
                f"{self.run.path} cannot go on: {self.snapshots.state(saved).name} or its model is missing or "
                f"damaged. Put it back, or start a new run from this one's weights: --weights {self.run.path}"
            )
        self.snapshots.drop_after(start)
        self.curves.rewind(start)
        self.run.update(snapshot=start)
        return start

    def _train_to_end(self, bar: tqdm) -> int:
        attempts = set()
        while True:
            start = self._rewind()
            schedule = self._schedule()
            self._record_schedule(schedule)
            validated = not self.solver.test_iter or start in self.curves.validations
            if start >= schedule.end and validated:
                return start
            if self.interrupted:
                raise KeyboardInterrupt(f"stopped at iteration {start}; the same command resumes")
            if start in attempts:
                raise UserError(f"the engine ended without passing iteration {start} (log: {self.run.log_file})")
            attempts.add(start)
            bar.total = schedule.end
            bar.n = bar.last_print_n = start
            self._train_from(start, schedule, bar)

    def _finish(self) -> Path:
        self.run.check_curves()
        label = engine_label(self.engine)
        others = {name: version for name, version in self.run.record.engines.items() if name != label}
        self.run.update(engines=others | {label: self.engine.version()})
        # Into a log file, a line now and then; on a terminal, a live bar.
        pace = 0.2 if sys.stderr.isatty() else 30
        with self._catching_signals(), tqdm(desc=self.run.path.name, mininterval=pace, disable=self.quiet) as bar:
            end = self._train_to_end(bar)
        self._prune(end)
        model = self.run.best_model() or self.snapshots.model(end)
        self.curves.plot(self.run.plot_file)
        self.run.update(model=model.relative_to(self.run.path).as_posix(), iterations=end)
        return model

    def train(self) -> Path:
        """The path of the run's model. After Ctrl-C or SIGTERM it snapshots and raises KeyboardInterrupt."""
        try:
            return self.run.final_model() or self._finish()
        finally:
            if self.board:
                self.board.catch_up(self.curves, self.run.record.snapshot)
                self.board.close(self.curves)
