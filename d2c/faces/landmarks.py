"""dlib's landmark model: getting it, and reading the eyes and nose from it."""

import bz2
import hashlib
import os
from functools import cache
from pathlib import Path
from typing import Any

import dlib
import numpy as np

from d2c.errors import UserError
from d2c.faces.views import Detection
from d2c.files import write_file
from d2c.machine import cache_folder
from python_layers.common import Array

_NAME = "shape_predictor_5_face_landmarks.dat"
URL = f"https://dlib.net/files/{_NAME}.bz2"
_SHA256 = "c4b1e9804792707d3a405c2c16a80a20269e6675021f64a41d30fffafbc41888"  # of the unpacked file
_DEBIAN_MODEL = (
    "/usr/share/dlib/shape_predictor_68_face_landmarks.dat from Debian's libdlib-data, which is not for commercial use"
)
# Corners of the left eye in the image, of the right eye, and the base of the nose.
_POINTS = {5: ([2, 3], [0, 1], [4]), 68: ([36, 39], [42, 45], [33])}


def _download(target: Path) -> None:
    # Slow to import, and needed only once.
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(URL, timeout=20) as response:
            model = bz2.decompress(response.read())
        if hashlib.sha256(model).hexdigest() != _SHA256:
            raise ValueError("its checksum is wrong")
        write_file(target, model)
    except (OSError, ValueError, HTTPException) as error:
        raise UserError(
            f"could not download {URL} ({error}). Unpack it elsewhere and name it with --landmarks FILE or "
            f"D2C_LANDMARKS. Or name {_DEBIAN_MODEL}."
        ) from error


def _standard_model() -> Path:
    cached = cache_folder() / _NAME
    if not cached.exists():
        _download(cached)
    return cached


def find_landmark_model(named: Path | None = None, points: int | None = None) -> Path:
    """`points` is the size of the model that framed the training faces. The two place the eyes differently."""
    chosen = named or os.environ.get("D2C_LANDMARKS")
    if chosen and not Path(chosen).is_file():
        raise UserError(f"the landmark model {chosen} does not exist")
    found = point_count(Path(chosen)) if chosen else 5
    if points not in (None, found):
        example = URL.removesuffix(".bz2") if points == 5 else _DEBIAN_MODEL
        raise UserError(
            f"this model's faces were framed with dlib's {points}-point landmarks, but {chosen or 'the default'} has "
            f"{found} points. Name the right one with --landmarks, such as {example}."
        )
    return Path(chosen) if chosen else _standard_model()


@cache
def _predictor(model: Path) -> Any:
    try:
        return dlib.shape_predictor(str(model))
    except RuntimeError as error:
        raise UserError(f"{model} is not a dlib landmark model (unpack a .bz2 first)") from error


@cache
def point_count(model: Path) -> int:
    count = int(_predictor(model)(np.zeros((8, 8), np.uint8), dlib.rectangle(0, 0, 7, 7)).num_parts)
    if count not in _POINTS:
        raise UserError(f"{model} marks {count} points; use dlib's 5-point or 68-point model")
    return count


def eyes_and_nose(face: Detection, model: Path) -> Array:
    """Three (x, y) rows in the photo."""
    points = np.array([(p.x, p.y) for p in _predictor(model)(face.view.pixels, face.rectangle).parts()]) + 0.5
    return face.in_photo(np.array([points[group].mean(axis=0) for group in _POINTS[len(points)]]))
