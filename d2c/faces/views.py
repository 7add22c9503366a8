"""Views of a photo, and dlib's frontal face detector run on one."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import dlib
import numpy as np

from d2c.faces.images import resize
from d2c.files import replacing
from d2c.machine import cache_folder
from python_layers.common import Array


@dataclass(frozen=True)
class View:
    """A scaled and perhaps turned grey copy of the photo, or of a part of it."""

    pixels: Array
    to_photo: Array  # 2x3, between coordinates in which a pixel's centre is at +0.5

    def _derived(self, pixels: Array, to_self: Array) -> View:
        return View(pixels, self.to_photo @ np.vstack([to_self, [0, 0, 1]]))

    def scaled(self, side: int) -> View:
        height, width = self.pixels.shape
        if side == max(height, width):
            return self
        across, down = (max(1, round(length * side / max(height, width))) for length in (width, height))
        to_self = np.array([[width / across, 0, 0], [0, height / down, 0]])
        return self._derived(resize(self.pixels, across, down), to_self)

    def turned(self, quarters: int) -> View:
        view = self
        for _ in range(quarters):
            to_view = np.array([[0, -1, view.pixels.shape[1]], [1, 0, 0]])
            view = view._derived(cv2.rotate(view.pixels, cv2.ROTATE_90_COUNTERCLOCKWISE), to_view)
        return view

    def window(self, centre: Array, side: int, scale: float = 1, tilt: float = 0) -> View:
        """A square of `side` pixels around `centre`, magnified by `scale`."""
        matrix: Array = cv2.getRotationMatrix2D((float(centre[0]), float(centre[1])), tilt, scale)
        matrix[:, 2] += side / 2 - centre
        to_self = cv2.invertAffineTransform(matrix)
        matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5  # OpenCV puts pixel centres on integers
        pixels = cv2.warpAffine(self.pixels, matrix, (side, side), borderMode=cv2.BORDER_REPLICATE)
        return self._derived(pixels, to_self)


@dataclass(frozen=True)
class Detection:
    """A face as dlib found it in a view."""

    view: View
    rectangle: Any
    score: float

    def in_photo(self, points: Array) -> Array:
        mapped: Array = points @ self.view.to_photo[:, :2].T + self.view.to_photo[:, 2]
        return mapped

    @property
    def width(self) -> float:
        return float(self.rectangle.width() * np.hypot(*self.view.to_photo[0, :2]))

    @property
    def centre_in_view(self) -> Array:
        box = self.rectangle
        return np.array([(box.left() + box.right() + 1) / 2, (box.top() + box.bottom() + 1) / 2])

    @property
    def centre(self) -> Array:
        return self.in_photo(self.centre_in_view)

    def overlaps(self, other: Detection) -> bool:
        return bool(np.hypot(*(self.centre - other.centre)) <= max(self.width, other.width) / 2)

    @property
    def box(self) -> list[int]:
        """Left, top, right, bottom."""
        return [round(float(edge)) for sign in (-1, 1) for edge in self.centre + sign * self.width / 2]


@cache
def _detector() -> Any:
    """dlib takes longer to unpack its detector than to scan a photo, so it is kept unpacked."""
    path = cache_folder() / f"frontal_faces_dlib_{dlib.__version__}.svm"
    with suppress(RuntimeError):
        return dlib.fhog_object_detector(str(path))
    detector = dlib.get_frontal_face_detector()
    with suppress(OSError, RuntimeError), replacing(path) as scratch:  # the cache may be read-only
        detector.save(str(scratch))
    return detector


def scan(view: View, least_score: float) -> list[Detection]:
    """Best first. dlib's own cut is at a score of 0."""
    rectangles, scores, _ = _detector().run(view.pixels, 0, least_score)
    return [Detection(view, box, score) for box, score in zip(rectangles, scores, strict=True)]
