"""From the photos that a user names or holds in memory to framed faces."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL.Image import Image

from d2c.errors import UserError
from d2c.faces.detect import find_faces
from d2c.faces.folders import list_images
from d2c.faces.framing import Framing, cut_face, whole_image
from d2c.faces.images import ImageFile, UnusableImageError, pixels_of
from python_layers.common import Array

NO_FACE = "no face found"

type Photo = str | os.PathLike[str] | Array | Image
type _Named = tuple[str, Array | Image | None]  # with its pixels, unless the name is a file's


@dataclass(frozen=True)
class Cut:
    """One face of a photo, or why it gave none."""

    photo: str
    box: list[int] | None = None
    face: Array | None = None
    error: str | None = None


def gather(photos: Iterable[tuple[int, Photo]]) -> tuple[list[_Named], list[Cut]]:
    """The images among numbered photos and folders, and the reason for each folder that gives none."""
    images: list[_Named] = []
    problems = []
    for number, photo in photos:
        if isinstance(photo, np.ndarray | Image):
            images.append((f"image {number}", photo))
        elif not isinstance(photo, str | os.PathLike):
            raise UserError(f"photo {number} is a {type(photo).__name__}, not a path, an array or a PIL image")
        elif not Path(photo).is_dir():
            images.append((os.fspath(photo), None))
        else:
            listing = list_images(Path(photo))
            images += [(str(Path(photo, name)), None) for name in listing.images]
            problems += [Cut(str(Path(photo, name)), error=reason) for name, reason in listing.unreadable]
            if not listing.images and not listing.unreadable:
                problems.append(Cut(os.fspath(photo), error="no images in this folder"))
    return images, problems


def cut_faces(image: _Named, framing: Framing, landmarks: Path | None, aligned: bool, bgr: bool) -> list[Cut]:
    name, in_memory = image
    try:
        if in_memory is None:
            file, least_side = ImageFile(name), framing.size if aligned else None
            photo, divisor = file.pixels(least_side), file.divisor(least_side)
        else:
            photo, divisor = pixels_of(in_memory, bgr), 1
    except UnusableImageError as reason:
        return [Cut(name, error=str(reason))]
    if aligned:
        box = [0, 0, divisor * photo.shape[1], divisor * photo.shape[0]]
        return [Cut(name, box, whole_image(photo, framing.size))]
    if not (found := find_faces(photo, landmarks, every=True)):
        return [Cut(name, error=NO_FACE)]
    return [Cut(name, face.box, cut_face(photo, face, framing, landmarks)) for face in found]
