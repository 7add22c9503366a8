"""Ages from photos: the Python API behind `predict`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from d2c.engines import open_engine
from d2c.faces.detect import find_faces
from d2c.faces.framing import Framing, cut_face, whole_image
from d2c.faces.images import UnusableImageError, find_images, read_image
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
    if Path(file).is_dir():
        return [(Prediction(file, error="no images in this folder"), None)]
    try:
        photo = read_image(file)
    except UnusableImageError as reason:
        return [(Prediction(file, error=str(reason)), None)]
    if aligned:
        return [(Prediction(file, [0, 0, photo.shape[1], photo.shape[0]]), whole_image(photo, framing.size))]
    if not (found := find_faces(photo, every=True)):
        return [(Prediction(file, error=NO_FACE), None)]
    return [(Prediction(file, face.box), cut_face(photo, face, framing, landmarks)) for face in found]


class Predictor:
    """`model` is a run folder, a caffemodel or an exported .onnx file. Use it in a `with` block."""

    def __init__(
        self,
        model: str | Path,
        landmarks: Path | None = None,
        engine: str | None = None,
        gpu: int | None = None,
    ) -> None:
        self._landmarks = landmarks
        if Path(model).suffix.lower() == ".onnx":
            forward = OnnxForward(Path(model))
            self._estimator = Estimator(forward, forward.about)
            self._interval = Interval(**forward.about["interval"]) if forward.about["interval"] else None
            return
        from d2c.scoring.evaluation import find_interval
        from d2c.scoring.model import Model

        trained = Model(Path(model))
        self._estimator = trained.open(open_engine(engine, gpu) if engine or gpu is not None else None)
        self._interval = find_interval(trained, self._estimator)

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
        # A file has no images below it, and stands for itself.
        files = [file for one in photos for file in [str(Path(one, n)) for n in find_images(Path(one))] or [str(one)]]
        framing = self._estimator.framing
        if framing.template and not aligned:
            self._landmarks = find_landmark_model(self._landmarks)
        cut = partial(_cut, framing=framing, landmarks=self._landmarks, aligned=aligned)
        rows: list[_Row] = []
        for found in map_images(cut, files, not aligned, framing.size):
            rows += found
            if len(rows) >= BATCH:
                yield from self._complete(rows)
                rows = []
        yield from self._complete(rows)

    def predict(self, *photos: str | Path, aligned: bool = False) -> list[Prediction]:
        return list(self.stream(photos, aligned))
