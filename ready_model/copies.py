"""Copies of held-out faces among other faces, also where another set has cut or scaled the photo otherwise.

The package's perceptual hash knows whole photos. This compares faces, at several scales and shifts.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from d2c.faces.images import read_image, resize
from d2c.files import replacing
from ready_model.sources import Row

SAME_PHOTO = 0.75  # a correlation; README.md has its error rates
_SIDE, _COMPARED = 32, 24
_OTHER_SIDES, _SHIFTS = (30, 32, 34), (-1, 0, 1)
_SHARED_PATTERNS = 8  # what all aligned faces have in common, which would make strangers look alike
_AT_ONCE = 512


def _details(files: Sequence[Path], side: int) -> Tensor:
    """Grey thumbnails, without the lighting and without what a small photo would lack."""
    thumbnails = []
    for file in files:
        grey = resize(cv2.cvtColor(read_image(file), cv2.COLOR_BGR2GRAY), side, side).astype(np.float32)
        thumbnails.append(cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 3))
    return torch.from_numpy(np.stack(thumbnails))


def _window(details: Tensor, down: int = 0, across: int = 0) -> Tensor:
    top, left = ((details.shape[1] - _COMPARED) // 2 + shift for shift in (down, across))
    return F.normalize(details[:, top : top + _COMPARED, left : left + _COMPARED].flatten(1))


def _views(files: Sequence[Path]) -> Iterator[Tensor]:
    for side in _OTHER_SIDES:
        details = _details(files, side)
        for down, across in product(_SHIFTS, repeat=2):
            yield _window(details, down, across)


def likeness(files: Sequence[Path], held_out: Sequence[Path]) -> Tensor:
    """For each of `files`, its greatest correlation with any held-out face."""
    views = list(_views(held_out))
    middle = views[len(views) // 2]
    shared = torch.linalg.eigh(middle.T @ middle).eigenvectors[:, -_SHARED_PATTERNS:]

    def own_part(windows: Tensor) -> Tensor:
        return F.normalize(windows - windows @ shared @ shared.T).bfloat16()

    faces, best = own_part(_window(_details(files, _SIDE))), torch.zeros(len(files))
    for view in tqdm(map(own_part, views), "looking for copies", len(views)):
        best = best.maximum(torch.cat([(part @ view.T).amax(1) for part in faces.split(_AT_ONCE)]))
    return best


def without_copies(rows: Sequence[Row], cache: Path) -> list[Row]:
    """Every validation and test face, and those training faces that are a copy of none of them."""
    training = [row.path for row in rows if row.split == "train"]
    if not cache.exists():
        with replacing(cache) as scratch:
            torch.save(likeness(training, [row.path for row in rows if row.split != "train"]), scratch)
    copies = {path for path, most in zip(training, torch.load(cache), strict=True) if most >= SAME_PHOTO}
    return [row for row in rows if row.path not in copies]
