"""The papers' figures, drawn from a study's results."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import matplotlib.figure
import numpy as np

from d2c.files import read_csv
from d2c.pages import face_uri
from d2c.studies.catalog import Arm, Cell, Figure
from d2c.studies.study import Study, Trial
from d2c.studies.tables import cell_values
from python_layers.equations import rank_loss
from python_layers.face_store import FaceStore

_EXAMPLES = 4


@dataclass(frozen=True)
class Drawing:
    """A plot, or groups of (image addresses, caption), or the reason for neither."""

    png: bytes | None = None
    faces: list[tuple[list[str], str]] = field(default_factory=list)
    note: str = ""


_NOT_RUN = Drawing(note="Not run.")
_NO_FACES = Drawing(note="Not drawn: it needs the dataset and the runs' predictions.")


def plot(draw: Callable[[Any], object], x_label: str, y_label: str, size: tuple[float, float] = (5, 3.2)) -> bytes:
    figure = matplotlib.figure.Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    draw(axes)
    axes.set(xlabel=x_label, ylabel=y_label)
    if axes.get_legend_handles_labels()[0]:
        axes.legend()
    figure.savefig(png := io.BytesIO(), format="png", dpi=110)
    return png.getvalue()


def _rank_loss(study: Study, figure: Figure) -> Drawing:
    margins = np.linspace(-5, 5, 101)

    def draw(axes: Any) -> None:
        for target, ages in (("1", [1, 0]), ("0.5", [0, 0]), ("0", [0, 1])):
            losses = [rank_loss(np.array([margin, 0]), np.array(ages))[0] for margin in margins]
            axes.plot(margins, losses, label=f"CoS = {target}")

    return Drawing(plot(draw, "score difference", "rank loss (Eq. 8)"))


def _curves(study: Study, figure: Figure) -> Drawing:
    runs = {label: study.results(figure.role, arm) for label, arm in figure.arms.items()}
    if not all(runs.values()):
        return _NOT_RUN

    def draw(axes: Any) -> None:
        for colour, (label, by_seed) in enumerate(runs.items()):
            for index, results in enumerate(by_seed.values()):
                axes.plot(
                    *results[0]["curves"][figure.kind], color=f"C{colour}", linewidth=1, label=None if index else label
                )

    return Drawing(plot(draw, "iteration", f"{figure.kind} MAE"), note="A line for each seed, on the first split.")


def _beta(study: Study, figure: Figure) -> Drawing:
    values = {
        float(beta): cell_values(study, figure.role or "", Cell((arm,), "validation_mae"))
        for beta, arm in figure.arms.items()
    }
    if not all(values.values()):
        return _NOT_RUN

    def draw(axes: Any) -> None:
        axes.plot(list(values), [np.mean(seeds) for seeds in values.values()], label="mean")
        axes.plot(
            *zip(*((beta, value) for beta, seeds in values.items() for value in seeds), strict=True), ".", label="seeds"
        )

    return Drawing(plot(draw, "beta", "validation MAE"))


def _sheet(study: Study, figure: Figure) -> Drawing:
    """From the dataset's own report, since the source photos may be gone."""
    folder = study.paths.get(study.key_of(figure.role) or "")
    if folder is None or not (folder / "report.html").exists():
        return _NO_FACES
    images = re.findall(
        r'src="(data:image/jpeg;base64,[\w+/=]+)"', (folder / "report.html").read_text(encoding="utf-8")
    )
    return Drawing(
        faces=[(images[2 * n : 2 * n + 2], "before and after") for n in range(min(_EXAMPLES, len(images) // 2))]
    )


def _predictions(study: Study, role: str | None, arm: Arm) -> dict[int, dict[str, str]]:
    key, seeds = study.key_of(role), list(study.results(role, arm))
    if key not in study.paths or key is None or not seeds:
        return {}
    path = study.run_folder(Trial(key, arm, study.splits(key, arm)[0], seeds[0])) / "predictions.csv"
    return {int(row["key"]): row for row in read_csv(path)} if path.exists() else {}


def _face_images(study: Study, figure: Figure, *keys: int) -> list[str]:
    store = FaceStore(str(study.paths[study.key_of(figure.role) or ""]))
    return [face_uri(store.pixels(key)) for key in keys]


def _pairs(study: Study, figure: Figure) -> Drawing:
    chl, d2c = (_predictions(study, figure.role, arm) for arm in figure.arms.values())
    if not chl or not d2c:
        return _NO_FACES
    keys = np.array(list(chl))
    ages, by_chl, by_d2c = (
        np.array([float(rows[key][column]) for key in keys])
        for rows, column in ((chl, "age"), (chl, "predicted_age"), (d2c, "predicted_age"))
    )
    young, old = np.random.default_rng(0).integers(len(keys), size=(2, 20_000))
    near = (ages[old] > ages[young]) & (ages[old] - ages[young] <= 10)
    chl_right, d2c_right = (predicted[old] > predicted[young] for predicted in (by_chl, by_d2c))
    mended, spoilt = np.flatnonzero(near & d2c_right & ~chl_right), np.flatnonzero(near & chl_right & ~d2c_right)
    faces = []
    for pair in ([young[index], old[index]] for index in mended[:_EXAMPLES]):
        told = (
            f"{name} {values[pair][0]:.1f}, {values[pair][1]:.1f}"
            for name, values in (("true", ages), ("CHL", by_chl), ("D2C", by_d2c))
        )
        faces.append((_face_images(study, figure, *keys[pair]), "; ".join(told)))
    note = (
        f"Picked, as in the paper. Of {near.sum():,} random pairs up to 10 years apart, "
        f"D2C mends {len(mended):,} and spoils {len(spoilt):,}."
    )
    return Drawing(faces=faces, note=note)


def _examples(study: Study, figure: Figure) -> Drawing:
    ages, genders = (_predictions(study, figure.role, arm) for arm in figure.arms.values())
    if not ages or not genders:
        return _NO_FACES

    def fault(key: int) -> float:
        wrong_gender = genders[key]["predicted_gender"] != genders[key]["gender"]
        return abs(float(ages[key]["predicted_age"]) - int(ages[key]["age"])) + 10 * wrong_gender

    ranked = sorted(ages, key=fault)
    faces = [
        (
            _face_images(study, figure, key),
            f"{float(ages[key]['predicted_age']):.0f} {genders[key]['predicted_gender']} "
            f"({ages[key]['age']} {ages[key]['gender']})",
        )
        for key in ranked[:_EXAMPLES] + ranked[-_EXAMPLES:]
    ]
    return Drawing(faces=faces, note="The best estimates, then the worst. The truth is in brackets.")


_KINDS = {
    "rank_loss": _rank_loss,
    "training": _curves,
    "validation": _curves,
    "beta": _beta,
    "sheet": _sheet,
    "pairs": _pairs,
    "examples": _examples,
}


def draw_figure(study: Study, figure: Figure) -> Drawing:
    return _KINDS[figure.kind](study, figure)
