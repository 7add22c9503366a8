"""Reading image files."""

import os
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from d2c.errors import UserError
from python_layers.common import Array

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".pgm", ".ppm")
MAX_PIXELS = 64_000_000
MIN_SIDE = 24
_TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels"

# Our own limit is lower than the one that Pillow warns of, and skipped files are listed with their reason.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


class UnusableImageError(UserError):
    """The message is the reason, without the file's name, so that reasons can be counted."""


def find_images(folder: Path) -> list[str]:
    """Every image's path from `folder`, less the hidden files that macOS and editors leave."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found += [prefix + name for name in names if name.lower().endswith(SUFFIXES) and name[0] != "."]
    return sorted(found)


def read_image(path: Path | str) -> Array:
    """Upright 8-bit BGR, whatever the file's orientation, depth and colour space."""
    try:
        with open(path, "rb") as file:
            # Only the header, so that a huge image is refused before it is decoded.
            width, height = Image.open(file).size
            if width * height > MAX_PIXELS:
                raise UnusableImageError(_TOO_LARGE)
            if min(width, height) < MIN_SIDE:
                raise UnusableImageError(f"smaller than {MIN_SIDE} pixels")
            file.seek(0)
            image = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_COLOR)
    except Image.DecompressionBombError as error:
        raise UnusableImageError(_TOO_LARGE) from error
    except FileNotFoundError as error:
        raise UnusableImageError("file not found") from error
    except (OSError, ValueError) as error:
        raise UnusableImageError(getattr(error, "strerror", None) or "empty or not an image") from error
    if image is None:
        raise UnusableImageError("truncated or damaged")
    return image


def resize(image: Array, width: int, height: int) -> Array:
    shrinking = width < image.shape[1]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)
