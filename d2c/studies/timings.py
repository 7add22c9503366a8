"""The time to predict one face, which Ito et al. give beside each net's error."""

import time
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from d2c import stored
from d2c.engines import Engine
from d2c.runs.folder import RunFolder
from d2c.scoring.model import Model
from d2c.studies.definition import Method
from d2c.studies.study import Study

_TIMED_FACES = 21


def _kept_model(study: Study, key: str, method: Method) -> Path | None:
    runs = (RunFolder(study.run_folder(trial.name)) for trial in study.stored_trials(key, method))
    return next((run.path for run in runs if run.snapshots.iterations()), None)


def _time_faces(model: Path, engine: Engine) -> list[float]:
    with closing(Model(model).open(engine)) as estimator:
        face = np.zeros((3, estimator.framing.size, estimator.framing.size), np.uint8)
        estimator.estimate([face])  # the first call also loads the net
        seconds = []
        for _ in range(_TIMED_FACES):
            started = time.perf_counter()
            estimator.estimate([face])
            seconds.append(time.perf_counter() - started)
    return seconds


def time_single_images(study: Study, methods: Iterable[tuple[str, Method]], engine: Engine) -> None:
    """Call when no training is going on.

    A study may have moved to another machine or device since its first nets were timed. So unless they all have
    times that were taken together, every net is timed again.
    """
    models = {pair: model for pair in methods if pair[1].options.timed and (model := _kept_model(study, *pair))}
    if all(study.seconds(*pair) for pair in models) and not study.timed_apart(models):
        return
    taken = datetime.now(UTC).isoformat()
    for pair, model in models.items():
        timing = {"seconds": _time_faces(model, engine), "engines": {engine.name: engine.version()}, "taken": taken}
        stored.write("timing", study.timing_path(*pair), timing)
