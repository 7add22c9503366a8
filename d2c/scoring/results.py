"""Writes an evaluation: scores, per-face predictions, the cumulative score's figure and the model card."""

from pathlib import Path
from typing import Any

from d2c import stored
from d2c.errors import UserError
from d2c.files import replacing, write_csv, write_file
from d2c.scoring.card import model_card
from d2c.scoring.evaluation import Evaluation
from d2c.scoring.model import Model
from python_layers.common import GENDERS

PREDICTIONS = "predictions.csv"
_FILES = ("scores.json", PREDICTIONS, "cumulative_score.png")
_IDENTITY = ("model", "fingerprint", "net", "iteration", "dataset", "split", "part")


def check_destination(evaluation: Evaluation, model: Model, out: Path, replace: bool = False) -> None:
    """Only the same scores, made again, take the place of files unasked."""
    if out.resolve() == evaluation.folder.resolve():
        return
    if (out / "run.json").exists() or out.resolve() == model.results.resolve():
        raise UserError(f"{out} is kept for its model's own test scores; choose another folder for --out")
    present = [out / name for name in _FILES if (out / name).exists()]
    if replace or not present:
        return
    advice = "Choose another folder for --out, or add --replace."
    try:
        earlier = stored.read("scores", out / "scores.json")
    except (UserError, FileNotFoundError) as error:
        raise UserError(f"{present[0]} exists and is not from `evaluate`. {advice}") from error
    for name in _IDENTITY:
        then, now = earlier.get(name), evaluation.scores[name]
        if then != now:
            raise UserError(f"{out} holds other scores ({name} {then}, not {now}). {advice}")


def _write_predictions(evaluation: Evaluation, path: Path) -> None:
    estimates, faces = evaluation.estimates, evaluation.faces
    columns: dict[str, Any] = {"key": evaluation.keys.tolist()}
    columns |= {name: [getattr(face, name) for face in faces] for name in ("file", "age", "gender")}
    for name, ages in (("predicted_age", estimates.age), ("expected_age", estimates.expected_age)):
        if ages is not None:
            columns[name] = ages.round(4).tolist()
    if estimates.female is not None:
        columns["predicted_gender"] = [GENDERS[int(female >= 0.5)] for female in estimates.female]
    columns["leaked"] = evaluation.leaked.astype(int).tolist()
    write_csv(path, list(columns), zip(*columns.values(), strict=True))


def _draw_cumulative_score(curve: list[float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4, 3), layout="constrained")
    axes = figure.subplots()
    axes.plot(curve, ".-")
    axes.set(xlabel="error level (years)", ylabel="cumulative score (%)", ylim=(0, 100))
    with replacing(path) as scratch:
        figure.savefig(scratch)


def write_evaluation(evaluation: Evaluation, model: Model, out: Path | None = None, replace: bool = False) -> None:
    """Into `out`, or else with the model."""
    folder = out or evaluation.folder
    check_destination(evaluation, model, folder, replace)
    stored.write("scores", folder / "scores.json", evaluation.scores)
    _write_predictions(evaluation, folder / PREDICTIONS)
    if evaluation.is_main and folder.resolve() == model.results.resolve():
        write_file(folder / "model_card.md", model_card(model, evaluation.scores))
    if curve := evaluation.scores.get("cumulative_score"):
        _draw_cumulative_score(curve, folder / "cumulative_score.png")
    else:
        (folder / "cumulative_score.png").unlink(missing_ok=True)
