"""Ages from photos: the Python API behind `predict`."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from d2c.devices import CPU, Device
from d2c.errors import UserError
from d2c.faces.detect import find_faces
from d2c.faces.folders import list_images
from d2c.faces.framing import Framing, cut_face, whole_image
from d2c.faces.images import ImageFile, UnusableImageError
from d2c.faces.landmarks import find_landmark_model
from d2c.parallel import map_images
from d2c.serving.estimator import BATCH, Estimator
from d2c.serving.interval import Interval
from d2c.serving.onnx_model import OnnxForward
from python_layers.common import GENDERS, Array

NO_FACE = "no face found"


@dataclass(frozen=True)
class Prediction:
    """One face; or, with `error` set and no age, a file that gave none."""

    file: str
    box: list[int] | None = None  # left, top, right, bottom in the upright photo
    age: float | None = None
    age_low: float | None = None  # the 90% interval
    age_high: float | None = None
    gender: str | None = None
    error: str | None = None


_Row = tuple[Prediction, Array | None]  # with its framed face


def _cut(file: str, framing: Framing, landmarks: Path | None, aligned: bool) -> list[_Row]:
    try:
        image = ImageFile(file)
        photo = image.pixels(framing.size if aligned else None)
    except UnusableImageError as reason:
        return [(Prediction(file, error=str(reason)), None)]
    if aligned:
        divisor = image.divisor(framing.size)
        box = [0, 0, divisor * photo.shape[1], divisor * photo.shape[0]]
        return [(Prediction(file, box), whole_image(photo, framing.size))]
    if not (found := find_faces(photo, landmarks, every=True)):
        return [(Prediction(file, error=NO_FACE), None)]
    return [(Prediction(file, face.box), cut_face(photo, face, framing, landmarks)) for face in found]


def _find_photos(named: Iterable[str | Path]) -> tuple[list[str], list[Prediction]]:
    """The files to read, and a row for each folder that gives none."""
    files, problems = [], []
    for path in named:
        if not Path(path).is_dir():
            files.append(str(path))
            continue
        listing = list_images(Path(path))
        files += [str(Path(path, name)) for name in listing.images]
        problems += [Prediction(str(Path(path, name)), error=reason) for name, reason in listing.unreadable]
        if not listing.images and not listing.unreadable:
            problems.append(Prediction(str(path), error="no images in this folder"))
    return files, problems


class Predictor:
    """`model` is a run folder, a caffemodel or an exported .onnx file. Use it in a `with` block."""

    def __init__(
        self,
        model: str | Path,
        landmarks: Path | None = None,
        engine: str | None = None,
        gpu: int | None = None,
        cpu: bool = False,
    ) -> None:
        self._landmarks = None if landmarks is None else Path(landmarks)
        self._interval: Interval | None = None
        if gpu is not None and cpu:
            raise UserError("ask for a GPU or for the CPU, not both")
        if Path(model).suffix.lower() != ".onnx":
            self._open_trained(Path(model), engine, CPU if cpu else gpu)
        elif gpu is not None:
            raise UserError(f"an export runs on the CPU. For GPU {gpu}, name the run that {model} was exported from.")
        else:
            self._open_export(Path(model))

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

    def __enter__(self) -> "Predictor":
        return self

    def __exit__(self, *exception: object) -> None:
        self._estimator.close()

    def _complete(self, rows: list[_Row]) -> list[Prediction]:
        predictions = [prediction for prediction, _ in rows]
        faces = {row: face for row, (_, face) in enumerate(rows) if face is not None}
        if not faces:
            return predictions
        estimates = self._estimator.estimate(list(faces.values()))
        for index, row in enumerate(faces):
            if estimates.age is not None:
                predictions[row] = replace(predictions[row], age=float(estimates.age[index]))
                if self._interval:
                    low, high = self._interval.bounds(estimates.age[index])
                    predictions[row] = replace(predictions[row], age_low=float(low), age_high=float(high))
            if estimates.female is not None:
                predictions[row] = replace(predictions[row], gender=GENDERS[int(estimates.female[index] >= 0.5)])
        return predictions

    def stream(self, photos: Iterable[str | Path], aligned: bool = False) -> Iterator[Prediction]:
        """Files and folders in; a row per face out, widest first. `aligned` takes each image as one cut face."""
        files, problems = _find_photos(photos)
        framing = self._estimator.framing
        landmarks = None
        if framing.template and not aligned:
            landmarks = find_landmark_model(self._landmarks, framing.landmark_points)
        cut = partial(_cut, framing=framing, landmarks=landmarks, aligned=aligned)
        rows: list[_Row] = []
        for found in map_images(cut, files, not aligned, framing.size):
            rows += found
            if len(rows) >= BATCH:
                yield from self._complete(rows)
                rows = []
        yield from self._complete(rows)
        yield from problems

    def predict(self, *photos: str | Path, aligned: bool = False) -> list[Prediction]:
        return list(self.stream(photos, aligned))
