"""The time to predict one face, which Ito et al. give beside each net's error."""

import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from tqdm import tqdm

from d2c import stored
from d2c.engines import Engine
from d2c.runs.folder import RunFolder
from d2c.scoring.model import Model
from d2c.studies.definition import Method
from d2c.studies.study import Study

_ROUNDS = 6  # even, so that a net comes before another as often as after it
_FACES_IN_A_TURN = 5


def _kept_model(study: Study, key: str, method: Method) -> Path | None:
    runs = (RunFolder(study.run_folder(trial.name)) for trial in study.stored_trials(key, method))
    return next((run.path for run in runs if run.snapshots.iterations()), None)


def _take_turn(model: Path, engine: Engine) -> float:
    """The median time of a few faces. The net is loaded anew, so that only one is ever in memory."""
    with closing(Model(model).open(engine)) as estimator:
        face = np.zeros((3, estimator.framing.size, estimator.framing.size), np.uint8)
        estimator.estimate([face])  # the first call also loads the net
        seconds = []
        for _ in range(_FACES_IN_A_TURN):
            started = time.perf_counter()
            estimator.estimate([face])
            seconds.append(time.perf_counter() - started)
    return float(np.median(seconds))


def _time_in_turns(models: Sequence[Path], engine: Engine) -> dict[Path, list[float]]:
    """One time a round for each model, so that a machine whose speed drifts does not make a net look faster."""
    seconds: dict[Path, list[float]] = {model: [] for model in models}
    for number in tqdm(range(_ROUNDS), desc="timing", unit="round", disable=None, leave=False):
        for model in reversed(models) if number % 2 else models:
            seconds[model].append(_take_turn(model, engine))
    return seconds


def time_single_images(study: Study, methods: Iterable[tuple[str, Method]], engine: Engine) -> None:
    """Call when no training is going on.

    A study may have moved to another machine or device since its first nets were timed. So unless they all have
    times from the same rounds, every net is timed again.
    """
    models = {pair: model for pair in methods if pair[1].options.timed and (model := _kept_model(study, *pair))}
    if all(len(study.seconds(*pair)) == _ROUNDS for pair in models) and not study.timed_apart(models):
        return
    taken = datetime.now(UTC).isoformat()
    seconds = _time_in_turns(list(models.values()), engine)
    for pair, model in models.items():
        timing = {"seconds": seconds[model], "engines": {engine.name: engine.version()}, "taken": taken}
        stored.write("timing", study.timing_path(*pair), timing)
