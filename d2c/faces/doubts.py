"""A closer look at a detection with a low score, which may be a hard face, or a road sign or some text."""

import math
from dataclasses import replace
from pathlib import Path

import dlib
import numpy as np

from d2c.faces.landmarks import eyes_and_nose, point_count
from d2c.faces.views import Detection, scan

_TILTS = (0, 15, -15, 30, -30)
_LEAST_SHADING = 0.2
# A box's tilt, shifts (in widths) and magnification.
_NUDGES = (
    (0, 0, 0, 1),
    (12, 0.1, 0, 1),
    (-12, -0.1, 0, 1),
    (8, 0, 0.1, 0.9),
    (-8, 0, -0.1, 0.9),
    (-12, 0.07, 0.07, 1.1),
    (12, -0.07, -0.07, 1.1),
    (0, 0.07, -0.07, 1.1),
)
_PENALTIES = {5: 20, 68: 11}  # by landmark model, in score for each face width that the landmarks wander
_PENALTY_WITHOUT_LANDMARKS = 0.4


def _shading(face: Detection) -> float:
    """The share of mid-tones. Print and paint have few, and skin of any colour has many."""
    pixels = face.view.window(face.centre_in_view, 64, 80 / face.rectangle.width()).pixels
    dark, light = np.percentile(pixels, [2, 98])
    return float(np.mean(np.abs(pixels - (dark + light) / 2) < (light - dark) / 4))


def _wandering(face: Detection, landmarks: Path) -> float:
    """How far the landmarks move when the box is nudged. On a face they stay put; elsewhere they follow the box."""
    width, found = face.rectangle.width(), []
    for tilt, across, down, scale in _NUDGES:
        window = face.view.window(
            face.centre_in_view + width * np.array([across, down]), 200, scale * 100 / width, tilt
        )
        found.append(eyes_and_nose(Detection(window, dlib.rectangle(50, 50, 149, 149), 0), landmarks))
    return float(np.linalg.norm(found - np.median(found, axis=0), axis=2).mean()) / face.width


def _straightened(face: Detection) -> Detection:
    """The best sighting of it, centred and at a few tilts."""
    windows = (face.view.window(face.centre_in_view, 180, 100 / face.rectangle.width(), tilt) for tilt in _TILTS)
    better = [seen for window in windows for seen in scan(window, face.score) if seen.overlaps(face)]
    return max([face, *better], key=lambda seen: seen.score)


def _penalised(face: Detection, landmarks: Path) -> Detection:
    return replace(face, score=face.score - _PENALTIES[point_count(landmarks)] * _wandering(face, landmarks))


def examined(face: Detection, landmarks: Path | None) -> Detection:
    """The face with a score that also weighs its shading and its landmarks. From 0 up it is hardly ever wrong."""
    if _shading(face) < _LEAST_SHADING:
        return replace(face, score=-math.inf)
    if landmarks is None:
        return replace(face, score=face.score - _PENALTY_WITHOUT_LANDMARKS)
    as_found = _penalised(face, landmarks)
    if as_found.score >= 0 or (straight := _straightened(face)) is face:
        return as_found
    return max(as_found, _penalised(straight, landmarks), key=lambda seen: seen.score)
