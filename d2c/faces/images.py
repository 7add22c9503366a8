"""Reading and resizing images."""

import io
import os
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from d2c.errors import UserError
from python_layers.common import Array

FORMATS = ("JPEG", "PNG", "HEIF", "AVIF", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000")
MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 1_000_000_000
MIN_SIDE = 24
NOT_FOUND = "file not found"
_TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels"
_END_OF_JPEG = b"\xff\xd9"

register_heif_opener()
# Pillow warns from its limit on and refuses at twice that. Phones take 200 megapixels.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
# Its remarks on odd metadata name no file, and a file that cannot be used is listed with its reason.
warnings.filterwarnings("ignore", module=r"PIL\.(Image|TiffImagePlugin|JpegImagePlugin)")


class UnusableImageError(UserError):
    """The message is the reason, without the file's name, so that reasons can be counted."""


def read_file(path: Path | str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise UnusableImageError(f"over the limit of {MAX_FILE_BYTES // 10**6} MB")
            return file.read()
    except (FileNotFoundError, ValueError) as error:
        raise UnusableImageError(NOT_FOUND) from error
    except OSError as error:
        raise UnusableImageError(error.strerror) from error


def _to_bgr(image: Image.Image) -> Array:
    if image.mode.startswith(("I", "F")):  # Pillow would clip deep greys to 255, not scale them
        values = np.asarray(image)
        white = next((white for white in (1, 255) if values.max() <= white), 65535)
        image = Image.fromarray(np.clip(values * (255 / white) + 0.5, 0, 255).astype(np.uint8))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.frombuffer(image.tobytes("raw", "BGR"), np.uint8).reshape(image.height, image.width, 3)


def _ends_early(image: Image.Image, content: bytes) -> bool:
    """libjpeg paints the missing part of a JPEG grey. Unlike a real grey, that changes if more data follows."""
    if image.format != "JPEG" or image.getpixel((image.width - 1, image.height - 1)) not in (128, (128, 128, 128)):
        return False
    longer = content.rpartition(_END_OF_JPEG)[0] + b"\x55" * 4096 + _END_OF_JPEG
    return Image.open(io.BytesIO(longer)).tobytes() != image.tobytes()


def decode_image(content: bytes) -> Array:
    """Upright 8-bit BGR, whatever the file's format, orientation, depth and colour space."""
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise UnusableImageError(_TOO_LARGE)
        if min(image.size) < MIN_SIDE:
            raise UnusableImageError(f"smaller than {MIN_SIDE} pixels")
        if _ends_early(image, content):
            raise UnusableImageError("truncated or damaged")
        ImageOps.exif_transpose(image, in_place=True)
        return _to_bgr(image)
    except (UnusableImageError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UnusableImageError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise UnusableImageError("empty or not an image in a known format") from error
    except Exception as error:  # each decoder has errors of its own
        raise UnusableImageError("truncated or damaged") from error


def read_image(path: Path | str) -> Array:
    return decode_image(read_file(path))


def resize(image: Array, width: int, height: int) -> Array:
    """Shrinks by averaging over areas, so that fine detail does not alias."""
    if width >= image.shape[1]:
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    # OpenCV shrinks by a whole factor several times faster than by any other.
    down, across = image.shape[:2]
    if across % width and across % 2 == down % 2 == 0 and across > 2.5 * width and down > 2.5 * height:
        return resize(cv2.resize(image, (across // 2, down // 2), interpolation=cv2.INTER_AREA), width, height)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def encode_jpeg(image: Array) -> bytes:
    return cv2.imencode(".jpg", image)[1].tobytes()
