"""Carries out one trial: trains or resumes, scores, writes the result file and tidies up."""

import math
import shutil
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from d2c.caffe.memory import training_bytes
from d2c.devices import Device
from d2c.engines import Engine, open_engine
from d2c.files import write_stored
from d2c.nets.design import DataFacts, Design, NetSettings
from d2c.runs.curves import Curves
from d2c.runs.driver import DivergedError, Driver
from d2c.runs.prepare import Preparation, TrainSettings
from d2c.runs.run import open_generated
from d2c.scoring.evaluation import Evaluation, evaluate, write_evaluation
from d2c.scoring.metrics import gender_hits
from d2c.scoring.model import Model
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


def _command(settings: TrainSettings, engine: Engine) -> str:
    options = {name: value for name, value in vars(settings.net).items() if value is not None}
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
    flags += " --whole" * settings.whole + " --bf16" * engine.bf16
    return f"d2c train {flags} --data DATA --split {settings.split} --engine {engine.name} --out RUN"


def _curves(curves: Curves) -> dict[str, Any]:
    training = curves.means("age_mae", max(1, len(curves.steps) // _CURVE_POINTS))
    validation = [(at, point["age_mae"]) for at, point in sorted(curves.validations.items()) if "age_mae" in point]
    return {
        name: [[at for at, _ in points], [round(value, 3) for _, value in points]]
        for name, points in (("training", training), ("validation", validation))
    }


def foreseen_design(study: Study, trial: Trial) -> Design:
    """A trial's net and solver, near enough to estimate its cost before its dataset has been built."""
    dataset, arm = study.datasets[trial.key], trial.arm
    validation_faces = 1 if arm.validated or arm.trunk else 0
    facts = DataFacts("", None, dataset["profile"], 0, 100, dataset["training_faces"], validation_faces)
    return Design(NetSettings(arm.net, arm.trunk, **vars(study.budget)), facts)


@dataclass(frozen=True)
class Work:
    """A trial with all that another process, or another node, needs to carry it out."""

    trial: Trial
    settings: TrainSettings
    engine: str
    bf16: bool
    folder: Path
    result: Path
    keep_model: bool
    memory: int  # bytes

    @classmethod
    def plan(cls, study: Study, trial: Trial, engine: Engine) -> "Work":
        arm, budget = trial.arm, study.budget
        rate = trial.rate or study.chosen_rate(trial)
        net = NetSettings(arm.net, arm.trunk, beta=arm.beta, rate=rate, seed=trial.seed, **vars(budget))
        split = f"{trial.split}-T{arm.missing}" if arm.missing else trial.split
        # D2C's tables train on the whole split; Ito's recipe needs its validation faces.
        settings = TrainSettings(study.paths[trial.key].absolute(), net, split, whole=not (arm.validated or arm.trunk))
        keep = not trial.rate and trial.seed == 0 and trial.split == study.splits(trial.key, arm)[0]
        folder, result = study.run_folder(trial).absolute(), study.result_path(trial).absolute()
        design = foreseen_design(study, trial)
        memory = training_bytes(design.net, design.solver("", ""))
        return cls(trial, settings, engine.name, engine.bf16, folder, result, keep, memory)

    def _scores(self, model: Model, engine: Engine) -> Result:
        test = evaluate(model, self.settings.data, engine=engine)
        write_evaluation(test, model)
        scores = {name: test.scores[name] for name in _KEPT_SCORES if test.scores.get(name) is not None}
        buckets = error_buckets(test)
        if self.trial.arm.validated:
            validation = evaluate(model, self.settings.data, part="validation", engine=engine)
            scores["validation_mae"], buckets["validation_mae"] = (
                validation.scores["mae"],
                error_buckets(validation)["mae"],
            )
        return {"scores": scores, "buckets": buckets}

    def carry_out(self, device: Device) -> None:
        engine, preparation = open_engine(self.engine, device, self.bf16), Preparation(self.settings)
        if self.trial.rate:
            short = replace(self.settings.net, max_iter=math.ceil(RATE_TRIAL_SHARE * preparation.design.max_iter))
            preparation = Preparation(replace(self.settings, net=short), preparation.dataset)
        result: Result = {
            "command": _command(preparation.settings, engine),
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
                result |= {"iterations": run.record["iterations"], "rate_drops": list(driver.solver.stepvalue)}
            write_stored(self.result, result | {"engines": run.record["engines"]})
            for state in self.folder.glob("snapshots/*.solverstate"):
                state.unlink()
            if not self.keep_model:
                for bulky in ("snapshots", "lists"):
                    shutil.rmtree(self.folder / bulky, ignore_errors=True)
