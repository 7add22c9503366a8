"""dlib's frontal face detector, run from coarse to fine."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import dlib
import numpy as np

from d2c.faces.images import resize
from python_layers.common import Array

# Longer side of the image at each pass. The detector finds faces from about 70 pixels up.
_SIDES = (200, 400, 800, 1600)
_SMALLEST_FOUND = 64
_RETRY_SIDES = (170, 260, 400)
_ANGLES = (0, 15, -15, 30, -30, 90, -90, 180)
# Below this score a face may be a patch of a sideways one, so the photo gets a retry.
_SURE = 0.4
# A faint face shows in the same place at several sizes and angles; one that the detector invents does not.
_FAINT, _SIGHTINGS = -0.6, 5
RIVAL_WIDTH = 0.75  # a second face this wide, relative to the first, makes a photo's label ambiguous


@dataclass(frozen=True)
class Detection:
    """A face as found in `view`, a scaled and perhaps turned grey copy of the photo."""

    view: Array
    rectangle: Any
    score: float
    to_photo: Array  # 2x3, between coordinates in which a pixel's centre is at +0.5

    def in_photo(self, points: Array) -> Array:
        mapped: Array = points @ self.to_photo[:, :2].T + self.to_photo[:, 2]
        return mapped

    @property
    def width(self) -> float:
        return float(self.rectangle.width() * np.hypot(*self.to_photo[0, :2]))

    @property
    def centre(self) -> Array:
        box = self.rectangle
        return self.in_photo(np.array([box.left() + box.right() + 1, box.top() + box.bottom() + 1]) / 2)

    def overlaps(self, other: "Detection") -> bool:
        return bool(np.hypot(*(self.centre - other.centre)) <= max(self.width, other.width) / 2)

    @property
    def box(self) -> list[int]:
        """Left, top, right, bottom."""
        return [round(float(edge)) for sign in (-1, 1) for edge in self.centre + sign * self.width / 2]


@cache
def _detector() -> Any:
    return dlib.get_frontal_face_detector()


def _scaled(grey: Array, side: int) -> tuple[Array, Array]:
    height, width = grey.shape
    size = [max(1, round(length * side / max(grey.shape))) for length in (width, height)]
    return resize(grey, *size), np.array([[width / size[0], 0, 0], [0, height / size[1], 0]])


def _scan(view: Array, to_photo: Array, least_score: float = 0) -> list[Detection]:
    rectangles, scores, _ = _detector().run(view, 0, least_score)
    return [Detection(view, box, score, to_photo) for box, score in zip(rectangles, scores, strict=True)]


def _turned(grey: Array, side: int, angle: int) -> tuple[Array, Array]:
    """On a square canvas with a margin, which also helps with faces that fill the frame."""
    view, to_photo = _scaled(grey, side)
    height, width = view.shape
    canvas = side * 5 // 4
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1)
    turn[:, 2] += ((canvas - width) / 2, (canvas - height) / 2)
    turned = cv2.warpAffine(view, turn, (canvas, canvas), borderMode=cv2.BORDER_REPLICATE)
    return turned, to_photo @ np.vstack([cv2.invertAffineTransform(turn), [0, 0, 1]])


def _retry(grey: Array, doubtful: list[Detection]) -> list[Detection]:
    """The best face at any angle. Trying quarter turns too keeps a sideways face from passing as a tilted one."""
    found: list[Detection] = []
    for side in _RETRY_SIDES:
        found += [face for angle in _ANGLES for face in _scan(*_turned(grey, side, angle), _FAINT)]
        found.sort(key=lambda face: -face.score)
        if found and found[0].score >= _SURE:
            break
    else:
        alike = [face for face in found if face.overlaps(found[0]) and 0.7 < face.width / found[0].width < 1.4]
        if len(alike) < _SIGHTINGS:
            return doubtful
    return [found[0], *(face for face in doubtful if not face.overlaps(found[0]))]


def find_faces(photo: Array, every: bool = False, retry: bool = True) -> list[Detection]:
    """Faces, widest first. Unless `every`, the search ends once no rival to the widest can be left.

    A face keeps the box of the coarsest pass that finds it, so `every` does not change its crop.
    """
    grey = cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY)
    faces: list[Detection] = []
    for side in _SIDES:
        view, to_photo = _scaled(grey, side)
        for face in _scan(view, to_photo):
            if not any(map(face.overlaps, faces)):
                faces.append(face)
        faces.sort(key=lambda face: -face.width)
        settled = faces and not every and faces[0].width / to_photo[0, 0] * RIVAL_WIDTH >= _SMALLEST_FOUND
        if settled or side >= max(grey.shape) * (1 if faces else 1.5):
            break
    if retry and all(face.score < _SURE for face in faces):
        return sorted(_retry(grey, faces), key=lambda face: -face.width)
    return faces
