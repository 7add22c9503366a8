"""Scores a model on every test face exactly once, and writes what came out."""

from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from d2c.datasets.leaks import find_leaks
from d2c.datasets.table import Dataset, Face
from d2c.engines import Engine
from d2c.errors import UserError
from d2c.files import replacing, write_csv, write_file, write_stored
from d2c.nets.profiles import profile_of
from d2c.scoring.card import model_card
from d2c.scoring.metrics import score
from d2c.scoring.model import Model, estimate_stored
from d2c.serving.estimator import Estimates, Estimator
from d2c.serving.interval import Interval, calibrate
from python_layers.common import GENDERS, Array, read_stored


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, Any]
    keys: Array
    faces: list[Face]
    estimates: Estimates
    leaked: Array
    folder: Path


def find_interval(model: Model, estimator: Estimator | None = None, own: Dataset | None = None) -> Interval | None:
    """Calibrated once, on the validation faces that the run held out."""
    path, status = model.results / "interval.json", model.weights.stat()
    # Plain `caffe train` writes a new model over an old one of the same name.
    stamp = None if model.run else [status.st_size, status.st_mtime_ns]
    if path.exists() and (stored := read_stored(path))["weights"] == stamp:
        return Interval(**stored["interval"]) if stored["interval"] else None
    own = own or model.own_dataset()
    if own is None or "age" not in model.outputs or not model.about["split"]["counts"]["validation"]:
        return None
    keys = own.split(model.about["split"]["name"]).validation
    if estimator is None:
        with closing(model.open()) as opened:
            return find_interval(model, opened, own)
    predicted = estimate_stored(estimator, own, keys).age
    interval = None if predicted is None else calibrate(predicted, own.ages[keys])
    with suppress(OSError):  # a model in a read-only folder is calibrated each time instead
        write_stored(path, {"weights": stamp, "interval": interval and asdict(interval)})
    return interval


def _leaked(model: Model, own: Dataset | None, dataset: Dataset, faces: list[Face]) -> Array | None:
    """Faces whose image or subject the training side had; None if that side is no longer at hand."""
    if own is None:
        return None
    split = own.split(model.about["split"]["name"])
    seen = [own.faces[key] for key in np.concatenate([split.train, split.validation])]
    same_image, same_subject = find_leaks(seen, faces)
    if own.description["name"] != dataset.description["name"]:  # ids and names mean nothing across sources
        return same_image
    files = {face.file for face in seen}
    leaked: Array = same_image | same_subject | np.array([face.file in files for face in faces])
    return leaked


def _choose_keys(model: Model, dataset: Dataset, split: str | None, part: str) -> tuple[Array, str, str]:
    if split == "all":
        return np.arange(len(dataset.faces)), "all", "every face"
    chosen = dataset.split(split or (model.about["split"]["name"] if model.is_own(dataset) else None))
    if part == "validation" and model.is_own(dataset) and not model.about["split"]["counts"]["validation"]:
        raise UserError(f"{model.weights} was trained on the validation faces too")
    if not len(getattr(chosen, part)):
        raise UserError(f"split {chosen.name} of {dataset.folder} has no {part} faces")
    return getattr(chosen, part), chosen.name, chosen.description


def evaluate(
    model: Model,
    data: Path | None = None,
    split: str | None = None,
    part: str = "test",
    engine: Engine | None = None,
) -> Evaluation:
    dataset = Dataset(data) if data else model.own_dataset()
    if dataset is None:
        raise UserError(f"the dataset of {model.weights} is no longer in {model.about['data']}; name one with --data")
    own = dataset if model.is_own(dataset) else model.own_dataset()
    if dataset.description["framing"]["crop"] != model.about["dataset"]["framing"]["crop"]:
        crop = model.about["dataset"]["framing"]["crop"]
        raise UserError(f"{dataset.folder} is framed unlike the model's faces; build it with --crop {crop}")
    keys, split_name, description = _choose_keys(model, dataset, split, part)
    faces = [dataset.faces[key] for key in keys]
    with closing(model.open(engine)) as estimator:
        estimates = estimate_stored(estimator, dataset, keys)
        # On the faces that calibrate it, the interval's coverage would say nothing.
        interval = None if part == "validation" and own is dataset else find_interval(model, estimator, own)
    if not all(np.isfinite(values).all() for values in vars(estimates).values() if values is not None):
        raise UserError(f"{model.weights} predicts values that are not finite; its training diverged")
    scores = {
        "net": model.net.name,
        "iteration": model.iteration,
        "dataset": dataset.description["name"],
        "synthetic": dataset.description["synthetic"],
        "profile": profile_of(model.net, model.about["input"]["crop"]),
        "split": split_name,
        "split_description": description,
        "part": part,
    } | score(faces, estimates, model.about["split"]["median_age"])
    ages = dataset.ages[keys]
    leaked = _leaked(model, own, dataset, faces) if part == "test" else np.zeros(len(faces), bool)
    scores["leaked"] = None if leaked is None else int(leaked.sum())
    if estimates.age is not None and leaked is not None and not leaked.all():
        scores["mae_without_leaked"] = float(np.abs(estimates.age - ages)[~leaked].mean())
    if interval and estimates.age is not None:
        low, high = interval.bounds(estimates.age)
        scores["interval_coverage"] = float(100 * ((low <= ages) & (ages <= high)).mean())
    is_main = model.is_own(dataset) and (split_name, part) == (model.about["split"]["name"], "test")
    folder = model.results if is_main else model.results / f"on-{dataset.fingerprint[:8]}-{split_name}-{part}"
    return Evaluation(scores, keys, faces, estimates, np.zeros(len(faces), bool) if leaked is None else leaked, folder)


def write_evaluation(evaluation: Evaluation, model: Model) -> None:
    estimates, faces = evaluation.estimates, evaluation.faces
    columns: dict[str, Any] = {"key": evaluation.keys.tolist()}
    columns |= {name: [getattr(face, name) for face in faces] for name in ("file", "age", "gender")}
    for name, ages in (("predicted_age", estimates.age), ("expected_age", estimates.expected_age)):
        if ages is not None:
            columns[name] = ages.round(4).tolist()
    if estimates.female is not None:
        columns["predicted_gender"] = [GENDERS[int(female >= 0.5)] for female in estimates.female]
    columns["leaked"] = evaluation.leaked.astype(int).tolist()
    write_csv(evaluation.folder / "predictions.csv", list(columns), zip(*columns.values(), strict=True))
    write_stored(evaluation.folder / "scores.json", evaluation.scores)
    if evaluation.folder == model.results:
        write_file(evaluation.folder / "model_card.md", model_card(model, evaluation.scores))
    if curve := evaluation.scores.get("cumulative_score"):
        from matplotlib.figure import Figure

        figure = Figure(figsize=(4, 3), layout="constrained")
        axes = figure.subplots()
        axes.plot(curve, ".-")
        axes.set(xlabel="error level (years)", ylabel="cumulative score (%)", ylim=(0, 100))
        with replacing(evaluation.folder / "cumulative_score.png") as scratch:
            figure.savefig(scratch)
