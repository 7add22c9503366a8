"""Ages from photos: the Python API behind `predict`."""

import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from d2c import ready
from d2c.devices import CPU, Device
from d2c.errors import UserError
from d2c.faces.landmarks import find_landmark_model
from d2c.parallel import map_images
from d2c.serving.estimator import BATCH, Estimator
from d2c.serving.interval import Interval, faces_behind
from d2c.serving.onnx_model import OnnxForward
from d2c.serving.photos import Cut, Photo, cut_faces, gather
from python_layers.common import GENDERS

_NEAR_THE_LIMIT = 3  # years. A net hardly ever guesses past its oldest or youngest faces


@dataclass(frozen=True)
class Prediction:
    """One face; or, with `error` set and no age, a photo that gave none."""

    file: str  # for an image in memory, "image N" by its place among the photos, from 0
    box: list[int] | None = None  # left, top, right, bottom in the upright photo
    age: float | None = None
    age_low: float | None = None  # the 90% interval
    age_high: float | None = None
    gender: str | None = None
    error: str | None = None
    note: str | None = None  # where the true age may lie outside those that the model was trained on


class Predictor:
    """`model` is a run folder, a caffemodel or an exported .onnx file; by default the ready model.

    Use it in a `with` block.
    """

    def __init__(
        self,
        model: str | Path = ready.NAME,
        landmarks: Path | None = None,
        engine: str | None = None,
        gpu: int | None = None,
        cpu: bool = False,
    ) -> None:
        self._landmarks = None if landmarks is None else Path(landmarks)
        self._interval: Interval | None = None
        if gpu is not None and cpu:
            raise UserError("ask for a GPU or for the CPU, not both")
        self._path = path = ready.model_path(model)
        if path.suffix.lower() != ".onnx":
            self._open_trained(path, engine, CPU if cpu else gpu)
        elif gpu is not None:
            raise UserError(f"an export runs on the CPU. For GPU {gpu}, name a run or a caffemodel instead of {model}.")
        else:
            self._open_export(path)

    def _open_export(self, path: Path) -> None:
        forward = OnnxForward(path)
        self._version, self._estimator = forward.version, Estimator(forward, forward.metadata)
        if forward.metadata["interval"]:
            self._interval = Interval(**forward.metadata["interval"])

    def _open_trained(self, path: Path, engine_name: str | None, device: Device | None) -> None:
        # Imported here, so that running an export needs nothing of training.
        from d2c.scoring.calibration import UncalibratedError, find_interval
        from d2c.scoring.model import Model

        model = Model(path)
        engine = model.choose_engine(engine_name, device)
        self._version, self._estimator = engine.version, model.open(engine)
        try:
            self._interval = find_interval(model, self._estimator)
        except UncalibratedError as error:
            warnings.warn(str(error), stacklevel=3)

    def version(self) -> str:
        """What it computes with, and on which device."""
        return self._version()

    def describe(self) -> str:
        """Which model this is, the ages that it knows, and how many faces its interval rests on."""
        metadata = self._estimator.metadata
        name = "the ready model (for non-commercial research only)" if self._path == ready.FILE else self._path
        text = f"Model: {name}, trained on ages {metadata['dataset']['youngest']}-{metadata['dataset']['oldest']}."
        if self._interval:
            text += f" Its 90% interval was calibrated on {faces_behind(self._interval, metadata):,} faces."
        return text

    def __enter__(self) -> Predictor:
        return self

    def __exit__(self, *exception: object) -> None:
        self._estimator.close()

    def _note(self, age: float) -> str | None:
        youngest, oldest = (self._estimator.metadata["dataset"][name] for name in ("youngest", "oldest"))
        if youngest > _NEAR_THE_LIMIT and age < youngest + _NEAR_THE_LIMIT:
            return f"may be younger: the model knows no age under {youngest}"
        if age > oldest - _NEAR_THE_LIMIT:
            return f"may be older: the model knows no age over {oldest}"
        return None

    def _with_age(self, row: Prediction, age: float) -> Prediction:
        row = replace(row, age=age, note=self._note(age))
        if self._interval:
            low, high = self._interval.bounds(np.array(age))
            row = replace(row, age_low=float(low), age_high=float(high))
        return row

    def _estimate(self, cuts: list[Cut]) -> list[Prediction]:
        rows = [Prediction(cut.photo, cut.box, error=cut.error) for cut in cuts]
        faces = {place: cut.face for place, cut in enumerate(cuts) if cut.face is not None}
        if not faces:
            return rows
        estimates = self._estimator.estimate(faces.values())
        for index, place in enumerate(faces):
            if estimates.age is not None:
                rows[place] = self._with_age(rows[place], float(estimates.age[index]))
            if estimates.female is not None:
                rows[place] = replace(rows[place], gender=GENDERS[int(estimates.female[index] >= 0.5)])
        return rows

    def _predict_all(self, photos: Iterable[tuple[int, Photo]], aligned: bool, bgr: bool) -> Iterator[Prediction]:
        images, problems = gather(photos)
        framing = self._estimator.framing
        landmarks = None
        if framing.template and not aligned:
            landmarks = find_landmark_model(self._landmarks, framing.landmark_points)
        cut = partial(cut_faces, framing=framing, landmarks=landmarks, aligned=aligned, bgr=bgr)
        cuts: list[Cut] = []
        for found in map_images(cut, images, not aligned, framing.size):
            cuts += found
            if len(cuts) >= BATCH:
                yield from self._estimate(cuts)
                cuts = []
        yield from self._estimate(cuts + problems)

    def stream(self, photos: Iterable[Photo], aligned: bool = False, bgr: bool = False) -> Iterator[Prediction]:
        """Files, folders, PIL images or RGB arrays in; a row per face out, widest first.

        A list is spread over all cores. An iterator is never read ahead, so it may be endless, as a camera's is.
        `aligned` takes each image as one cut face, and `bgr` takes arrays as OpenCV gives them.
        """
        if isinstance(photos, Collection):
            yield from self._predict_all(enumerate(photos), aligned, bgr)
            return
        for numbered in enumerate(photos):
            yield from self._predict_all([numbered], aligned, bgr)

    def predict(self, *photos: Photo, aligned: bool = False, bgr: bool = False) -> list[Prediction]:
        return list(self.stream(photos, aligned, bgr))
