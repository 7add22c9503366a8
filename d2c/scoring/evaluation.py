"""Scores a model on every face of a split's part exactly once."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from d2c.datasets.table import Dataset, Face
from d2c.engines import Engine
from d2c.errors import UserError
from d2c.scoring.calibration import UncalibratedError, find_interval
from d2c.scoring.metrics import score
from d2c.scoring.model import Model, estimate_stored
from d2c.serving.estimator import Estimates, Estimator
from d2c.serving.interval import faces_behind
from python_layers.common import Array


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, Any]
    keys: Array
    faces: list[Face]
    estimates: Estimates
    leaked: Array
    folder: Path
    is_main: bool  # on the test faces of the model's own split


def _choose_dataset(model: Model, data: Path | None) -> Dataset:
    dataset = Dataset(data) if data else model.own_dataset()
    if dataset is None:
        raise UserError(f"the dataset of {model.weights} is no longer in {model.metadata['data']}; name it with --data")
    crop = model.metadata["dataset"]["framing"]["crop"]
    if dataset.metadata["framing"]["crop"] != crop:
        raise UserError(f"{dataset.folder} is framed unlike the model's faces; build it with --crop {crop}")
    return dataset


def _choose_keys(model: Model, dataset: Dataset, split: str | None, part: str) -> tuple[Array, str, str]:
    """The keys, and the split's name and description."""
    if split == "all":
        return np.arange(len(dataset.faces)), "all", "every face"
    own_split = model.metadata["split"]
    chosen = dataset.split(split or (own_split["name"] if model.is_own(dataset) else None))
    if part == "validation" and model.is_own(dataset) and not own_split["counts"]["validation"]:
        raise UserError(f"{model.weights} was trained on the validation faces too")
    if not len(getattr(chosen, part)):
        raise UserError(f"split {chosen.name} of {dataset.folder} has no {part} faces")
    return getattr(chosen, part), chosen.name, chosen.description


def _leak_scores(model: Model, leaked: Array, unknown: list[str], estimates: Estimates, ages: Array) -> dict[str, Any]:
    """Where a training's faces are unknown, only a count above 0 says anything."""
    scores: dict[str, Any] = {
        "leaked": None if unknown and not leaked.any() else int(leaked.sum()),
        "unknown_faces": unknown + [start["name"] for start in model.starts if not start["known"]],
    }
    if estimates.age is not None and scores["leaked"] is not None and not leaked.all():
        scores["mae_without_leaked"] = float(np.abs(estimates.age - ages)[~leaked].mean())
    return scores


def _interval_scores(
    model: Model, estimator: Estimator, dataset: Dataset, predicted: Array, ages: Array
) -> dict[str, Any]:
    try:
        interval = find_interval(model, estimator, dataset if model.is_own(dataset) else None)
    except UncalibratedError as error:
        return {"interval_problem": str(error)}
    if interval is None:
        return {}
    low, high = interval.bounds(predicted)
    return {
        "interval_coverage": float(100 * ((low <= ages) & (ages <= high)).mean()),
        "interval_faces": faces_behind(interval, model.metadata),
    }


def _age_range_scores(model: Model, ages: Array) -> dict[str, Any]:
    youngest, oldest = model.metadata["dataset"]["youngest"], model.metadata["dataset"]["oldest"]
    return {
        "trained_ages": [youngest, oldest],
        "outside_trained_ages": int(((ages < youngest) | (ages > oldest)).sum()),
    }


def evaluate(
    model: Model,
    data: Path | None = None,
    split: str | None = None,
    part: str = "test",
    engine: Engine | None = None,
) -> Evaluation:
    dataset = _choose_dataset(model, data)
    keys, split_name, description = _choose_keys(model, dataset, split, part)
    faces, ages = [dataset.faces[key] for key in keys], dataset.ages[keys]
    scores = {
        "net": model.net.name,
        "iteration": model.iteration,
        "model": model.digest,
        "profile": model.profile,
        "dataset": dataset.metadata["name"],
        "fingerprint": dataset.fingerprint,
        "dataset_profile": dataset.profile,
        "synthetic": dataset.metadata["synthetic"],
        "split": split_name,
        "split_description": description,
        "part": part,
    }
    with closing(model.open(engine)) as estimator:
        estimates = estimate_stored(estimator, dataset, keys)
        if not all(np.isfinite(values).all() for values in vars(estimates).values() if values is not None):
            raise UserError(f"{model.weights} predicts values that are not finite; its training diverged")
        scores |= score(faces, estimates, model.metadata["split"]["median_age"])
        if estimates.age is not None:
            scores |= _age_range_scores(model, ages)
        # On the faces that calibrate it, the interval's coverage would say nothing.
        if estimates.age is not None and not (part == "validation" and model.is_own(dataset)):
            scores |= _interval_scores(model, estimator, dataset, estimates.age, ages)
    leaked, unknown = model.find_leaked(dataset, part)
    scores |= _leak_scores(model, leaked[keys], unknown, estimates, ages)
    is_main = model.is_own(dataset) and (split_name, part) == (model.metadata["split"]["name"], "test")
    folder = model.results if is_main else model.results / f"on-{dataset.fingerprint[:8]}-{split_name}-{part}"
    return Evaluation(scores, keys, faces, estimates, leaked[keys], folder, is_main)
