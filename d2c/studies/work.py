"""Carries out one trial: trains or resumes, scores, writes the result file and tidies up."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from d2c import __version__, api
from d2c.devices import Device
from d2c.engines import Engine, open_engine
from d2c.errors import UserError
from d2c.runs.driver import DivergedError, Driver
from d2c.runs.folder import RunFolder, parse_engine_label
from d2c.runs.opening import open_generated
from d2c.runs.prepare import Preparation
from d2c.spec.fields import RunSpec
from d2c.spec.settings import without_folders
from d2c.studies.results import TEST, TUNING, Result, coarse_curves, with_scores


@dataclass(frozen=True, eq=False)
class Work:
    """A trial with all that another process, or another node, needs to carry it out."""

    name: str
    purpose: str
    spec: RunSpec
    hash: str
    engine: str  # its label
    command: str
    folder: Path
    result: Path
    keep_model: bool
    memory: int  # bytes

    def run(self, device: Device) -> None:
        name, bf16 = parse_engine_label(self.engine)
        engine, preparation = open_engine(name, device, bf16), Preparation(self.spec)
        if preparation.identity.hash != self.hash:
            raise UserError("its net, layers or weights were changed while the study was running")
        self._clear_if_tidied()
        with open_generated(self.folder, preparation) as run:
            spec = without_folders(self.spec.to_dict())
            result = Result(self.purpose, self.spec.seed, {}, self.command, __version__, spec)
            carry_out = self._tune if self.purpose == TUNING else self._score
            result = carry_out(Driver(run, engine), engine, result)
            replace(result, engines=run.record.engines, files=dict(preparation.identity.files)).write(self.result)
            self._tidy(run)

    def _clear_if_tidied(self) -> None:
        """A run that finished and gave up its model must be trained again if its result file has been deleted."""
        run = RunFolder(self.folder)
        if run.is_run() and run.record.model and not run.snapshots.folder.exists():
            shutil.rmtree(self.folder)

    def _tune(self, driver: Driver, engine: Engine, result: Result) -> Result:
        """An lr is chosen on validation alone: the test faces are not even scored."""
        try:
            result = self._score(driver, engine, result)
        except DivergedError:
            return result
        return replace(result, validation_loss=min(point["loss"] for point in driver.curves.validations.values()))

    def _score(self, driver: Driver, engine: Engine, result: Result) -> Result:
        driver.train()
        run = driver.run
        evaluation = api.evaluate(run.path, data=self.spec.data, validation=self.purpose != TEST, engine=engine)
        return replace(
            with_scores(result, evaluation),
            curves=coarse_curves(driver.curves),
            iterations=run.record.iterations,
            lr_drops=list(driver.solver.stepvalue),
        )

    def _tidy(self, run: RunFolder) -> None:
        for iteration in run.snapshots.iterations():
            run.snapshots.state(iteration).unlink(missing_ok=True)
        if not self.keep_model:
            for bulky in (run.snapshots.folder, run.lists):
                shutil.rmtree(bulky, ignore_errors=True)
            run.start_weights.unlink(missing_ok=True)
