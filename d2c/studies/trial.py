"""Carries out one trial: trains or resumes, scores, writes the result file and tidies up."""

import math
import shutil
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from d2c.caffe.memory import training_bytes
from d2c.devices import Device
from d2c.engines import Engine, open_engine
from d2c.files import write_stored
from d2c.nets.generate import solver_of, training_net
from d2c.runs.curves import Curves
from d2c.runs.driver import DivergedError, Driver
from d2c.runs.opening import open_generated
from d2c.runs.prepare import Preparation
from d2c.scoring.evaluation import Evaluation, evaluate
from d2c.scoring.metrics import gender_hits
from d2c.scoring.model import Model
from d2c.scoring.results import write_evaluation
from d2c.spec.fields import DataFacts, RunSpec
from d2c.spec.resolve import resolve, resolve_with_facts
from d2c.spec.settings import format_value
from d2c.studies.statistics import Buckets, bucket_sums
from d2c.studies.study import Result, Study, Trial

RATE_TRIAL_SHARE = 0.2
_CURVE_POINTS = 30
_KEPT_SCORES = (
    "mae",
    "cs5",
    "count",
    "constant_mae",
    "expected_mae",
    "gender_accuracy",
    "leaked",
    "mae_without_leaked",
    "predicts_constant",
)


def error_buckets(evaluation: Evaluation) -> dict[str, Buckets]:
    faces, estimates, buckets = evaluation.faces, evaluation.estimates, {}
    if estimates.age is not None:
        buckets["mae"] = bucket_sums(faces, np.abs(estimates.age - [face.age for face in faces]))
    if "gender_accuracy" in evaluation.scores and estimates.female is not None:
        buckets["gender_error"] = bucket_sums(faces, 100 * (1 - gender_hits(faces, estimates.female)))
    return buckets


def _command(settings: dict[str, Any], engine: Engine) -> str:
    fields = " ".join(f"{key}={format_value(value)}" for key, value in settings.items() if key != "data")
    return f"d2c train --set {fields} --data DATA --engine {engine.name}{' --bf16' if engine.bf16 else ''} --out RUN"


def _curves(curves: Curves) -> dict[str, Any]:
    training = curves.means("age_mae", max(1, len(curves.steps) // _CURVE_POINTS))
    validation = [(at, point["age_mae"]) for at, point in sorted(curves.validations.items()) if "age_mae" in point]
    return {
        name: [[at for at, _ in points], [round(value, 3) for _, value in points]]
        for name, points in (("training", training), ("validation", validation))
    }


def _settings(study: Study, trial: Trial) -> dict[str, Any]:
    arm = trial.arm
    settings = {"net": arm.net, "trunk": arm.trunk, "beta": arm.beta, "seed": trial.seed, **vars(study.budget)}
    settings["split"] = f"{trial.split}-T{arm.missing}" if arm.missing else trial.split
    # D2C's tables train on the whole split; Ito's recipe needs its validation faces.
    settings["whole"] = not (arm.validated or arm.trunk)
    return {key: value for key, value in settings.items() if value is not None}


def foreseen_spec(study: Study, trial: Trial) -> RunSpec:
    """A trial's spec, near enough to estimate its cost before its dataset has been built."""
    dataset, settings = study.datasets[trial.key], _settings(study, trial)
    facts = DataFacts("", 0, 100, dataset["training_faces"], 0 if settings["whole"] else 1)
    return resolve_with_facts(settings | {"profile": dataset["profile"]}, facts)


@dataclass(frozen=True)
class Work:
    """A trial with all that another process, or another node, needs to carry it out."""

    trial: Trial
    settings: dict[str, Any] = field(hash=False)
    engine: str
    bf16: bool
    folder: Path
    result: Path
    keep_model: bool
    memory: int  # bytes

    @classmethod
    def plan(cls, study: Study, trial: Trial, engine: Engine) -> "Work":
        arm, settings = trial.arm, _settings(study, trial) | {"data": study.paths[trial.key].absolute()}
        if lr := trial.rate or study.chosen_rate(trial):
            settings["lr"] = lr
        keep = not trial.rate and trial.seed == 0 and trial.split == study.splits(trial.key, arm)[0]
        folder, result = study.run_folder(trial).absolute(), study.result_path(trial).absolute()
        spec = foreseen_spec(study, trial)
        memory = training_bytes(training_net(spec), solver_of(spec, "", ""))
        return cls(trial, settings, engine.name, engine.bf16, folder, result, keep, memory)

    def _scores(self, model: Model, engine: Engine) -> Result:
        test = evaluate(model, self.settings["data"], engine=engine)
        write_evaluation(test, model)
        scores = {name: test.scores[name] for name in _KEPT_SCORES if test.scores.get(name) is not None}
        buckets = error_buckets(test)
        if self.trial.arm.validated:
            validation = evaluate(model, self.settings["data"], part="validation", engine=engine)
            scores["validation_mae"], buckets["validation_mae"] = (
                validation.scores["mae"],
                error_buckets(validation)["mae"],
            )
        return {"scores": scores, "buckets": buckets}

    def carry_out(self, device: Device) -> None:
        engine, settings = open_engine(self.engine, device, self.bf16), dict(self.settings)
        if self.trial.rate:
            settings["max_iter"] = math.ceil(RATE_TRIAL_SHARE * resolve(settings).schedule.max_iter)
        preparation = Preparation(resolve(settings))
        result: Result = {
            "command": _command(settings, engine),
            "seed": self.trial.seed,
            "d2c": version("d2c"),
        }
        if (self.folder / "curves.png").exists() and not (self.folder / "snapshots").exists():
            shutil.rmtree(self.folder)  # finished and tidied once, but its result file has been deleted
        with open_generated(self.folder, preparation) as run:
            driver = Driver(run, engine)
            if self.trial.rate:  # chosen on validation alone: the test faces are not even scored
                try:
                    driver.train()
                    result["validation_loss"] = min(point["loss"] for point in driver.curves.validations.values())
                except DivergedError:
                    result["validation_loss"] = None
            else:
                result |= self._scores(Model(driver.train()), engine) | {"curves": _curves(driver.curves)}
                result |= {"iterations": run.record.iterations, "rate_drops": list(driver.solver.stepvalue)}
            write_stored(self.result, result | {"engines": run.record.engines})
            for state in self.folder.glob("snapshots/*.solverstate"):
                state.unlink()
            if not self.keep_model:
                for bulky in ("snapshots", "lists"):
                    shutil.rmtree(self.folder / bulky, ignore_errors=True)
