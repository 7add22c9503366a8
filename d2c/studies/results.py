"""What a study keeps of a run: a small file that is enough for every table and statistic."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from d2c import stored
from d2c.errors import UserError
from d2c.runs.curves import Curves
from d2c.runs.identity import Identity, digest, settings_of
from d2c.scoring.evaluation import Evaluation
from d2c.scoring.metrics import gender_hits
from d2c.spec.fields import RunSpec
from d2c.studies.statistics import Buckets, bucket_sums

TEST, VALIDATION, TUNING = "test", "validation", "tuning"
_CURVE_POINTS = 30
_KEPT_SCORES = (
    *("mae", "cs5", "count", "constant_mae", "expected_mae", "gender_accuracy"),
    *("leaked", "mae_without_leaked", "predicts_constant", "predicts_one_gender"),
)


@dataclass(frozen=True)
class Result:
    purpose: str  # TEST or VALIDATION, whose faces it was scored on; or TUNING
    seed: int
    engines: dict[str, str]  # a version for each engine and precision that trained it
    command: str = ""
    d2c: str = ""
    spec: dict[str, Any] | None = None  # without its folders
    files: dict[str, str] = field(default_factory=dict)
    profile: str | None = None  # of its net; None if that is the dataset's
    dataset: str | None = None  # its name and its split
    faces: str | None = None  # a digest of the faces that were scored
    scores: dict[str, Any] = field(default_factory=dict)
    buckets: dict[str, Buckets] = field(default_factory=dict)
    curves: dict[str, list[list[float]]] = field(default_factory=dict)  # iterations and age MAEs
    iterations: int | None = None
    lr_drops: list[int] = field(default_factory=list)
    validation_loss: float | None = None  # the least of a TUNING run; None if it diverged

    @property
    def identity(self) -> Identity:
        return Identity(settings_of(RunSpec.from_dict(self.spec)) if self.spec else {}, self.files)

    def has_collapsed(self, metric: str) -> bool:
        """Whether the output behind that metric is the same for every face. A net of two tasks can fail at one."""
        scores = {name.removeprefix("validation_"): value for name, value in self.scores.items()}
        if "gender" in metric and "predicts_one_gender" in scores:
            return bool(scores["predicts_one_gender"])
        return bool(scores.get("predicts_constant"))

    @staticmethod
    def read(path: Path) -> Result:
        try:
            return Result(**stored.read("result", path))
        except TypeError as error:
            raise UserError(f"{path} is not the result of a study's run ({error})") from error

    def write(self, path: Path) -> None:
        stored.write("result", path, asdict(self))


def with_scores(result: Result, evaluation: Evaluation) -> Result:
    faces, estimates = evaluation.faces, evaluation.estimates
    buckets = {}
    if estimates.age is not None:
        buckets["mae"] = bucket_sums(faces, np.abs(estimates.age - [face.age for face in faces]))
    if "gender_accuracy" in evaluation.scores and estimates.female is not None:
        buckets["gender_error"] = bucket_sums(faces, 100 * (1 - gender_hits(faces, estimates.female)))
    scores = {name: evaluation.scores[name] for name in _KEPT_SCORES if evaluation.scores.get(name) is not None}
    prefix = "" if result.purpose == TEST else "validation_"
    return replace(
        result,
        profile=evaluation.scores["profile"],
        dataset=f"{evaluation.scores['dataset']}, split {evaluation.scores['split']}",
        faces=digest(repr(sorted((face.digest, face.age) for face in faces)).encode()),
        scores={prefix + name: value for name, value in scores.items()},
        buckets={prefix + name: value for name, value in buckets.items()},
    )


def coarse_curves(curves: Curves) -> dict[str, list[list[float]]]:
    training = curves.means("age_mae", max(1, len(curves.steps) // _CURVE_POINTS))
    validation = [(at, point["age_mae"]) for at, point in sorted(curves.validations.items()) if "age_mae" in point]
    return {
        name: [[at for at, _ in points], [round(value, 3) for _, value in points]]
        for name, points in (("training", training), ("validation", validation))
    }
