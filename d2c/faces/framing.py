"""Cutting a face out of a photo. Datasets and prediction use the same function and settings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from d2c.errors import UserError
from d2c.faces.detect import find_faces
from d2c.faces.images import resize
from d2c.faces.landmarks import eyes_and_nose
from d2c.faces.views import Detection
from python_layers.common import Array

Template = Sequence[Sequence[float]]  # the two eyes and the base of the nose, as fractions of the side

# D2C gives no numbers. This keeps the forehead and the chin inside every 227-pixel crop.
D2C_TEMPLATE = ((0.34, 0.40), (0.66, 0.40), (0.50, 0.635))
SIZES = {("paper", "aligned"): 256, ("paper", "box"): 64, ("small", "aligned"): 72, ("small", "box"): 72}


@dataclass(frozen=True)
class Framing:
    crop: str  # "aligned": landmarks onto `template`; "box": the detector's box
    size: int
    template: Template | None = None
    landmark_points: int | None = None  # which model framed the training faces, if any did


def whole_image(image: Array, size: int) -> Array:
    """A face that came cut out. Like every framed face it is (3, size, size) uint8 BGR."""
    face = np.empty((3, size, size), np.uint8)
    cv2.split(resize(image, size, size), list(face))
    return face


def _similarity(source: Array, target: Array) -> Array:
    """The least-squares turn, scale and shift, which is a line fit on complex numbers."""
    start, end = source @ [1, 1j], target @ [1, 1j]
    factor = np.vdot(start - start.mean(), end - end.mean()) / np.sum(np.abs(start - start.mean()) ** 2)
    shift = end.mean() - factor * start.mean()
    return np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]])


def _warp(photo: Array, source: Array, target: Array, size: int) -> Array:
    """Take the points `source`, in pixels, to `target`, in fractions of the side."""
    matrix = _similarity(source, target * size)
    # Warping samples single points, so a large face is warped larger and then averaged down.
    excess = max(1, round(1 / float(np.hypot(*matrix[0, :2]))))
    matrix *= excess
    matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5  # OpenCV puts pixel centres on integers
    side = size * excess
    return whole_image(cv2.warpAffine(photo, matrix, (side, side), borderMode=cv2.BORDER_REPLICATE), size)


def cut_face(photo: Array, face: Detection, framing: Framing, landmarks: Path | None) -> Array:
    if framing.crop == "box":
        source, target = np.reshape(face.box, (2, 2)), np.array([[0, 0], [1, 1]])
    elif framing.template is None or landmarks is None:
        raise UserError(
            "this model's faces came cut out and where their eyes lie is not known. Pass faces cut the same "
            "way with --aligned, or build the dataset again with --landmarks."
        )
    else:
        source, target = eyes_and_nose(face, landmarks), np.array(framing.template)
    return _warp(photo, source, target, framing.size)


def reframe(face: Array, stored: Framing, wanted: Framing) -> Array:
    """A face of one dataset, with its eyes where another dataset has them."""
    if stored.template is None or wanted.template is None or np.array_equal(stored.template, wanted.template):
        return face
    image = np.ascontiguousarray(face.transpose(1, 2, 0))
    return _warp(image, np.array(stored.template) * stored.size, np.array(wanted.template), wanted.size)


def measure_template(faces: Iterable[Array], landmarks: Path) -> Template | None:
    """Where the eyes and nose lie in faces that someone else cut out; None if few look like faces."""
    side, margin = 160, 40
    found, seen = [], 0
    for face in faces:
        seen += 1
        photo = cv2.copyMakeBorder(resize(face, side, side), margin, margin, margin, margin, cv2.BORDER_REPLICATE)
        found += [eyes_and_nose(one, landmarks) for one in find_faces(photo, landmarks, retry=False)[:1]]
    if not found or len(found) < seen / 2:
        return None
    template: Template = ((np.median(found, axis=0) - margin) / side).round(4).tolist()
    return template
