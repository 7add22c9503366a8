"""A model's age interval: calibrated once, on the validation faces that it held out, and stored with its scores."""

from contextlib import closing, suppress
from dataclasses import asdict
from typing import Any

from d2c import stored
from d2c.datasets.table import Dataset
from d2c.engines import Engine
from d2c.errors import UserError
from d2c.old_formats import ITS_OWN
from d2c.runs.folder import RunFolder
from d2c.scoring.model import Model, estimate_stored
from d2c.serving.estimator import Estimator
from d2c.serving.interval import Interval, calibrate


class UncalibratedError(UserError):
    """The model should have an interval, but its validation faces cannot be found."""


def _record(model: Model) -> dict[str, Any] | None:
    """What holds the model's `interval`, once it has been calibrated."""
    if "interval" in model.metadata:  # an export brings its own
        return model.metadata
    path = model.results / "interval.json"
    record = stored.read("interval", path) if path.exists() else None
    # Plain `caffe train` may have written another model under the same name.
    return record if record and record["model"] in (model.digest, ITS_OWN) else None


def stored_interval(model: Model) -> Interval | None:
    record = _record(model)
    return Interval(**record["interval"]) if record and record["interval"] else None


def store_interval(model: Model, interval: Interval | None) -> None:
    record = {"model": model.digest, "interval": interval and asdict(interval)}
    stored.write("interval", model.results / "interval.json", record)


def _can_have_interval(model: Model) -> bool:
    return "age" in model.outputs and bool(model.metadata["split"]["counts"]["validation"])


def find_interval(model: Model, estimator: Estimator, own: Dataset | None = None) -> Interval | None:
    """None if the model held out too few faces. `own` is its dataset, where the caller has it."""
    if not _can_have_interval(model):
        return None
    if _record(model):
        return stored_interval(model)
    own = own or model.own_dataset()
    if own is None:
        raise UncalibratedError(
            f"{model.weights} has no age interval yet, and its dataset is no longer in {model.metadata['data']}. "
            f"To calibrate it, once: d2c evaluate {model.weights} --data DIR"
        )
    keys = own.split(model.metadata["split"]["name"]).validation
    keys = keys[~model.find_leaked(own, "validation")[0][keys]]  # faces that it was trained on would narrow it
    predicted = estimate_stored(estimator, own, keys).age if len(keys) else None
    interval = None if predicted is None else calibrate(predicted, own.ages[keys])
    with suppress(OSError):  # a model in a read-only folder is calibrated each time instead
        store_interval(model, interval)
    return interval


def calibrate_run(run: RunFolder, engine: Engine) -> None:
    """For the end of training, so that the interval does not depend on the dataset staying in its place."""
    # A user's own net may be one that `evaluate` cannot score either, and it will say why.
    with suppress(UserError):
        model = Model(run.path)
        if _can_have_interval(model) and not _record(model):
            with closing(model.open(engine)) as estimator:
                find_interval(model, estimator)
