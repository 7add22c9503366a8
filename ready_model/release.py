"""From the trained student to the files in d2c/ready/: its interval, its compact export and its card."""

from contextlib import closing
from pathlib import Path

import numpy as np

from d2c import Predictor, ready
from d2c.datasets.readers import read_source
from d2c.datasets.records import TableOptions
from d2c.datasets.table import Dataset
from d2c.files import read_csv, write_file
from d2c.pages import markdown_text
from d2c.scoring.calibration import store_interval, stored_interval
from d2c.scoring.card import model_card
from d2c.scoring.evaluation import evaluate
from d2c.scoring.export import export
from d2c.scoring.model import Model, estimate_stored
from d2c.serving.interval import calibrate
from python_layers.common import Array

_NAMES = {"utkface": "UTKFace's test faces", "wiki": "WIKI's test faces"}


def _calibrate(student: Model, dataset: Dataset, source_of: dict[str, str]) -> None:
    keys = dataset.split().validation
    with closing(student.open()) as estimator:
        predicted = estimate_stored(estimator, dataset, keys).age
    assert predicted is not None
    sources = [source_of[dataset.faces[key].file] for key in keys]
    store_interval(student, calibrate(predicted, dataset.ages[keys], sources))


def _scores(name: str, predicted: Array, ages: Array, model: Model) -> str:
    interval = stored_interval(model)
    assert interval is not None
    errors, (low, high) = predicted - ages, interval.bounds(predicted)
    covered = 100 * ((low <= ages) & (ages <= high)).mean()
    figures = f"{len(ages):,} | {np.abs(errors).mean():.2f} | {errors.mean():+.2f} | {covered:.1f}%"
    return f"| {markdown_text(name)} | {figures} |\n"


def _fgnet_scores(folder: Path, exported: Path, landmarks: Path | None) -> str:
    """From whole photos, as `d2c predict` takes them. The widest face is the labelled one."""
    source = read_source(folder, "fgnet", TableOptions())
    with Predictor(exported, landmarks) as predictor:
        faces = [(predictor.predict(source.root / record.file)[0].age, record.age) for record in source.records]
    predicted, ages = np.array([pair for pair in faces if pair[0] is not None]).T
    return _scores(f"FG-NET, from {len(faces)} whole photos", predicted, ages, Model(exported))


def release(run: Path, table: Path, out: Path, fgnet: Path | None, landmarks: Path | None) -> None:
    student, exported = Model(run), out / ready.FILE.name
    dataset = student.own_dataset()
    assert dataset is not None
    source_of = {row["path"]: row["source"] for row in read_csv(table)}
    _calibrate(student, dataset, source_of)
    export(student, exported, compact=True)

    # The card is of the exported model, whose weights are rounded.
    model = Model(exported)
    scored = evaluate(model, dataset.folder, engine=student.choose_engine())
    assert scored.estimates.age is not None
    sources, ages = np.array([source_of[face.file] for face in scored.faces]), dataset.ages[scored.keys]
    card = model_card(model, scored.scores) + "\n## Error by source\n\n"
    card += "| Faces | Count | MAE | Mean error | The 90% interval covers |\n|---|---|---|---|---|\n"
    for source, name in _NAMES.items():
        card += _scores(name, scored.estimates.age[sources == source], ages[sources == source], model)
    if fgnet:
        card += _fgnet_scores(fgnet, exported, landmarks)
    write_file(out / "MODEL_CARD.md", card)
