"""Building, training and scoring from Python. The command line calls these same functions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from d2c.caffe.prototxt import read_solver
from d2c.datasets import build
from d2c.datasets.build import BuiltDataset
from d2c.datasets.records import TableOptions
from d2c.engines import Engine, open_engine
from d2c.runs.driver import Driver
from d2c.runs.folder import RunFolder
from d2c.runs.opening import open_edited, open_generated, open_stored
from d2c.runs.prepare import Preparation
from d2c.scoring import evaluation
from d2c.scoring.calibration import calibrate_run
from d2c.scoring.evaluation import Evaluation
from d2c.scoring.model import Model
from d2c.scoring.results import write_evaluation
from d2c.spec.fields import RunSpec
from d2c.spec.resolve import resolve

Place = str | Path


def _path(place: Place | None) -> Path | None:
    return None if place is None else Path(place)


def build_dataset(
    source: Place,
    out: Place,
    *,
    profile: str = "paper",
    kind: str | None = None,
    crop: str | None = None,
    size: int | None = None,
    aligned: bool = False,
    protocol: str | None = None,
    lists: Sequence[Place] = (),
    allow_missing: bool = False,
    seed: int = 0,
    landmarks: Place | None = None,
    images: Place | None = None,
    columns: Mapping[str, str] | None = None,
    male: str | None = None,
    female: str | None = None,
    sheet: str | None = None,
    trust: str | None = None,
    model_labelled: bool = False,
    replace: bool = False,
) -> BuiltDataset:
    """As `d2c make-lmdb`. `lists` are the training and test lists, or MORPH II's three; `columns` are by role."""
    settings = build.BuildSettings(
        kind=kind,
        profile=profile,
        crop=crop,
        size=size,
        protocol=protocol,
        lists=[Path(path) for path in lists],
        allow_missing=allow_missing,
        aligned=aligned,
        landmarks=_path(landmarks),
        table=TableOptions(dict(columns or {}), _path(images), male, female, sheet, trust),
        seed=seed,
        model_labelled=model_labelled,
        replace=replace,
    )
    return build.build_dataset(Path(source), Path(out), settings)


def make_spec(**settings: Any) -> RunSpec:
    """The complete spec of a run, such as make_spec(net="chl", data="data/utk", solver={"weight_decay": 1e-3})."""
    return resolve(settings)


def train(
    spec: RunSpec, out: Place, *, engine: Engine | None = None, tensorboard: bool = False, quiet: bool = False
) -> RunFolder:
    """Train into the folder `out`, or resume there if it holds the same run."""
    engine = engine or open_engine()
    with open_generated(Path(out), Preparation(spec)) as run:
        return _drive(run, engine, tensorboard, quiet)


def train_prototxts(
    solver: Place,
    out: Place,
    *,
    weights: Place | None = None,
    engine: Engine | None = None,
    tensorboard: bool = False,
    quiet: bool = False,
) -> RunFolder:
    """Like `train`, for a solver and a net of your own, exactly as they are written."""
    engine = engine or open_engine(solver=read_solver(Path(solver)))
    with open_edited(Path(out), Path(solver), _path(weights)) as run:
        return _drive(run, engine, tensorboard, quiet)


def resume(
    run: Place,
    *,
    max_iter: int | None = None,
    data: Place | None = None,
    engine: Engine | None = None,
    tensorboard: bool = False,
    quiet: bool = False,
) -> RunFolder:
    """Go on with a run from its stored spec, by default on the engine that trained it last.

    `max_iter` raises its cap, also once it has finished. `data` is the new place of its dataset.
    """
    engine = engine or RunFolder(Path(run)).open_engine()
    with open_stored(Path(run), _path(data), max_iter) as opened:
        return _drive(opened, engine, tensorboard, quiet)


def evaluate(
    model: Place,
    *,
    data: Place | None = None,
    split: str | None = None,
    validation: bool = False,
    out: Place | None = None,
    replace: bool = False,
    engine: Engine | None = None,
) -> Evaluation:
    """As `d2c evaluate`: score a run or a caffemodel, and write the scores and the predictions."""
    opened = Model(Path(model))
    scored = evaluation.evaluate(opened, _path(data), split, "validation" if validation else "test", engine)
    write_evaluation(scored, opened, _path(out), replace)
    return scored


def _drive(run: RunFolder, engine: Engine, tensorboard: bool, quiet: bool) -> RunFolder:
    Driver(run, engine, quiet, tensorboard).train()
    calibrate_run(run, engine)
    return run
