"""The papers' figures, drawn from a study's results."""

from collections.abc import Callable, Sequence

import matplotlib.figure
import numpy as np

from d2c.faces.images import read_image
from d2c.files import read_csv
from d2c.studies.catalog import METHODS, Figure
from d2c.studies.definition import Method
from d2c.studies.plots import BAND_NOTE, Drawing, curve_plot, new_plot, plot_text, sweep_plot
from d2c.studies.scores import setting
from d2c.studies.study import Study
from python_layers.common import Array
from python_layers.equations import rank_loss
from python_layers.face_store import FaceStore

Drawn = tuple[matplotlib.figure.Figure | None, str]  # with a note, or the reason why there is no figure
_EXAMPLES = 4
_NO_FACES: Drawn = (None, "Not drawn: it needs the dataset and the runs' predictions.")


def _with_band_note(plot: matplotlib.figure.Figure | None) -> Drawn:
    return plot, BAND_NOTE if plot else "Not run."


def _rank_loss(study: Study, key: str, figure: Figure) -> Drawn:
    plot, axes = new_plot("score difference", "rank loss (Eq. 8)")
    margins = np.linspace(-5, 5, 101)
    for target, ages in (("1", [1, 0]), ("0.5", [0, 0]), ("0", [0, 1])):
        losses = [rank_loss(np.array([margin, 0]), np.array(ages))[0] for margin in margins]
        axes.plot(margins, losses, label=f"CoS = {target}")
    axes.legend(frameon=False)
    return plot, ""


def _curves(study: Study, key: str, figure: Figure) -> Drawn:
    return _with_band_note(curve_plot(study, key, figure.methods, figure.kind))


def _beta(study: Study, key: str, figure: Figure) -> Drawn:
    line = {method.settings["beta"]: method for method in figure.methods}
    return _with_band_note(sweep_plot(study, key, {METHODS["d2c"].label: line}, "mae", "β", "validation MAE"))


def _gallery(rows: Sequence[Sequence[tuple[Array, str]]]) -> matplotlib.figure.Figure:
    """BGR images with their captions."""
    size = (1.5 * len(rows[0]), 1.9 * len(rows))
    plot = matplotlib.figure.Figure(figsize=size, layout="constrained")
    for row, row_axes in zip(rows, plot.subplots(len(rows), len(rows[0]), squeeze=False), strict=True):
        for (image, caption), axes in zip(row, row_axes, strict=True):
            axes.imshow(image[..., ::-1], interpolation="none")
            axes.set_title(plot_text(caption), fontsize="small")
            axes.set_axis_off()
    return plot


def _stored_face(study: Study, key: str, face: int) -> Array:
    return FaceStore(str(study.paths[key])).pixels(face).transpose(1, 2, 0)


def _framing(study: Study, key: str, figure: Figure) -> Drawn:
    """From the dataset's samples, since the source photos may be gone."""
    if key not in study.paths:
        return _NO_FACES
    samples = study.paths[key] / "samples"
    if numbers := [n for n in range(_EXAMPLES) if (samples / f"{n}_before.jpg").exists()]:
        rows = [[(read_image(samples / f"{n}_{when}.jpg"), when) for n in numbers] for when in ("before", "after")]
        return _gallery(rows), ""
    faces = range(min(_EXAMPLES, study.datasets[key]["count"]))
    return _gallery([[(_stored_face(study, key, face), "after") for face in faces]]), "The dataset kept no photos."


def _predictions(study: Study, key: str, method: Method) -> dict[int, dict[str, str]]:
    trials = study.stored_trials(key, method)
    if key not in study.paths or not trials:
        return {}
    path = study.run_folder(trials[0].name) / "predictions.csv"
    return {int(row["key"]): row for row in read_csv(path)} if path.exists() else {}


def _pairs(study: Study, key: str, figure: Figure) -> Drawn:
    chl, d2c = (_predictions(study, key, method) for method in figure.methods)
    if not chl or chl.keys() != d2c.keys():
        return _NO_FACES
    faces = list(chl)
    ages, by_chl, by_d2c = (
        np.array([float(rows[face][column]) for face in faces])
        for rows, column in ((chl, "age"), (chl, "predicted_age"), (d2c, "predicted_age"))
    )
    young, old = np.random.default_rng(0).integers(len(faces), size=(2, 20_000))
    near = (ages[old] > ages[young]) & (ages[old] - ages[young] <= 10)
    chl_right, d2c_right = (predicted[old] > predicted[young] for predicted in (by_chl, by_d2c))
    mended, spoilt = np.flatnonzero(near & d2c_right & ~chl_right), np.flatnonzero(near & chl_right & ~d2c_right)
    note = f"Of {near.sum():,} random pairs up to 10 years apart, D2C mends {len(mended):,} and spoils {len(spoilt):,}."
    if not len(mended):
        return None, note

    def shown(index: int) -> tuple[Array, str]:
        caption = f"true {ages[index]:.0f}\nCHL {by_chl[index]:.1f}, D2C {by_d2c[index]:.1f}"
        return _stored_face(study, key, faces[index]), caption

    rows = [[shown(index) for index in side[mended[:_EXAMPLES]]] for side in (young, old)]
    return _gallery(rows), f"A pair in each column; picked, as in the paper. {note}"


def _examples(study: Study, key: str, figure: Figure) -> Drawn:
    ages, genders = (_predictions(study, key, method) for method in figure.methods)
    if not ages or ages.keys() != genders.keys():
        return _NO_FACES

    def fault(face: int) -> float:
        wrong_gender = genders[face]["predicted_gender"] != genders[face]["gender"]
        return abs(float(ages[face]["predicted_age"]) - int(ages[face]["age"])) + (10 if wrong_gender else 0)

    def shown(face: int) -> tuple[Array, str]:
        estimate = f"{float(ages[face]['predicted_age']):.0f} {genders[face]['predicted_gender']}"
        return _stored_face(study, key, face), f"{estimate}\n({ages[face]['age']} {ages[face]['gender']})"

    ranked = sorted(ages, key=fault)
    rows = [list(map(shown, faces)) for faces in (ranked[:_EXAMPLES], ranked[-_EXAMPLES:])]
    return _gallery(rows), "The best estimates, then the worst. The truth is in brackets."


_KINDS: dict[str, Callable[[Study, str, Figure], Drawn]] = {
    "rank_loss": _rank_loss,
    "training": _curves,
    "validation": _curves,
    "beta": _beta,
    "framing": _framing,
    "pairs": _pairs,
    "examples": _examples,
}


def draw_figure(study: Study, name: str, figure: Figure) -> Drawing:
    key = study.key_of(figure.role) or ""
    plot, note = _KINDS[figure.kind](study, key, figure)
    where = setting(study, key, figure.methods) if figure.role else ""
    return Drawing(name, figure.title, f"{where} {note}".strip(), plot)
