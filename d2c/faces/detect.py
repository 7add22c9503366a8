"""Finding faces: from coarse to fine, and then, if none is convincing, sideways and tilted."""

from pathlib import Path

import cv2
import numpy as np

from d2c.faces.doubts import examined
from d2c.faces.landmarks import eyes_and_nose
from d2c.faces.views import Detection, View, scan
from python_layers.common import Array

# The photo's longer side in each pass. The detector finds faces from about 70 pixels up.
_COARSE_SIDES = (200, 400, 800, 1600)
_ENLARGEMENT, _ENLARGED_UP_TO = 1.6, 1280  # the last pass is at full size, and for a small upright photo larger
_SURELY_FOUND = 75
_TILTED_SIDES, _TILTS = (170, 260, 400), (0, 20, -20)

# The detector's scores from which a face is examined: in a search, and in the last resort.
_DOUBTFUL, _FAINT = -0.3, -0.8
_FAINT_EXAMINED = 3
_SURE, _SURE_IN_A_RETRY = 0.6, 1.2  # from here up it is taken as it is
# The scores that an examined face needs. The more places a search tries, the more it must ask.
_CONVINCING, _UPRIGHT, _IN_A_PORTRAIT = 0, -0.4, -0.7
_WITHOUT_LANDMARKS = 0.2  # in a retry that has none to check a face by
_PORTRAIT_WIDTH = 0.45  # of the shorter side

_RIVAL_SIZE = 0.75  # a second face this large, relative to the first, makes a photo's label ambiguous
_BOX_STEP = 1.2  # boxes come in such steps, and those of two equal faces can be two steps apart


def _sides(longest: int, enlargement: float) -> list[int]:
    finest = max(longest, min(round(enlargement * longest), _ENLARGED_UP_TO), _COARSE_SIDES[0])
    # Together the passes before the last must cost little beside it.
    return [side for side in _COARSE_SIDES if side < finest and side <= max(400, finest / 4)] + [finest]


def _search(photo: View, landmarks: Path | None, every: bool, enlargement: float, sure: float) -> list[Detection]:
    faces: list[Detection] = []
    sides, is_settled = _sides(max(photo.pixels.shape), enlargement), False
    for side in sides:
        if is_settled and not (every and side == sides[-1]):
            continue
        view = photo.scaled(side)
        for face in scan(view, _DOUBTFUL):
            earlier = [other for other in faces if face.overlaps(other)]
            if any(other.score >= _CONVINCING for other in earlier):
                continue
            if face.score < sure:
                face = examined(face, landmarks)
            if face.score >= max([_UPRIGHT, *(other.score for other in earlier)]):
                faces = [other for other in faces if not face.overlaps(other)] + [face]
        widest = max((face.width for face in faces if face.score >= _CONVINCING), default=0)
        is_settled = _RIVAL_SIZE * widest * side / max(photo.pixels.shape) >= _SURELY_FOUND
    return faces


def _best_score(faces: list[Detection]) -> float:
    return max((face.score for face in faces), default=-np.inf)


def _search_tilted(photo: View, landmarks: Path | None) -> list[Detection]:
    """One faint face. The views have a margin, which also helps with a face that fills the frame."""
    faint: list[Detection] = []
    for side in _TILTED_SIDES:
        view = photo.scaled(side)
        centre = np.array(view.pixels.shape[::-1]) / 2
        faint += [face for tilt in _TILTS for face in scan(view.window(centre, side * 5 // 4, 1, tilt), _FAINT)]
    faint.sort(key=lambda face: -face.score)
    found = []
    for face in faint[:_FAINT_EXAMINED]:
        face = examined(face, landmarks)
        is_portrait = face.width >= _PORTRAIT_WIDTH * min(photo.pixels.shape)
        if face.score >= (_IN_A_PORTRAIT if is_portrait else _CONVINCING):
            found.append(face)
    return sorted(found, key=lambda face: -face.score)[:1]


def _retry(photo: View, upright: list[Detection], landmarks: Path | None, every: bool) -> list[Detection]:
    """Part of a sideways face can pass for a doubtful upright one, so the best of the four ways up is taken."""
    turns = (_search(photo.turned(quarters), landmarks, every, 1, _SURE_IN_A_RETRY) for quarters in (1, 2, 3))
    turned = max(turns, key=_best_score)
    if _best_score(turned) >= (_CONVINCING if landmarks else _WITHOUT_LANDMARKS):
        return turned
    if upright:
        return upright
    return [face for face in _search_tilted(photo, landmarks) if landmarks or face.score >= _WITHOUT_LANDMARKS]


def find_faces(photo: Array, landmarks: Path | None, every: bool = False, retry: bool = True) -> list[Detection]:
    """Faces, widest first. Unless `every`, the search ends once no rival to the widest can be left.

    A face keeps the box of the coarsest pass that is convinced of it, so `every` does not change its crop.
    """
    grey = View(cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY), np.eye(2, 3))
    faces = _search(grey, landmarks, every, _ENLARGEMENT, _SURE)
    if retry and _best_score(faces) < _CONVINCING:
        faces = _retry(grey, faces, landmarks, every)
    return sorted(faces, key=lambda face: -face.width)


def has_rival(faces: list[Detection], landmarks: Path | None) -> bool:
    """Whether another face is nearly as large as the widest."""
    widest, *others = faces
    others = [face for face in others if face.width * _BOX_STEP**2 >= _RIVAL_SIZE * widest.width]
    if not others or landmarks is None:
        return any(face.width * _BOX_STEP >= _RIVAL_SIZE * widest.width for face in others)
    first, *sizes = (np.sqrt(eyes_and_nose(face, landmarks).var(axis=0).sum()) for face in (widest, *others))
    return bool(max(sizes) >= _RIVAL_SIZE * first or others[0].width >= _RIVAL_SIZE * widest.width)
