"""Reading and resizing images."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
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
_DAMAGED = "truncated or damaged"
_JPEG_MODES = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
_END_OF_JPEG = b"\xff\xd9"

register_heif_opener()
# Pillow warns from its limit on and refuses at twice that. Phones take 200 megapixels.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
# Its remarks on odd metadata name no file, and a file that cannot be used is listed with its reason.
warnings.filterwarnings("ignore", module=r"PIL\.(Image|TiffImagePlugin|JpegImagePlugin)")


class UnusableImageError(UserError):
    """The message is the reason, without the file's name, so that reasons can be counted."""


def _read_file(path: Path | str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise UnusableImageError(f"over the limit of {MAX_FILE_BYTES // 10**6} MB")
            return file.read()
    except (FileNotFoundError, ValueError) as error:
        raise UnusableImageError(NOT_FOUND) from error
    except OSError as error:
        raise UnusableImageError(error.strerror) from error


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except UnusableImageError, MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise UnusableImageError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise UnusableImageError("empty or not an image in a known format") from error
    except Exception as error:  # each decoder has errors of its own
        raise UnusableImageError(_DAMAGED) from error


def _to_bgr(image: Image.Image) -> Array:
    if image.mode.startswith(("I", "F")):  # Pillow would clip deep greys to 255, not scale them
        values = np.asarray(image)
        white = next((white for white in (1, 255) if values.max() <= white), 65535)
        image = Image.fromarray(np.clip(values * (255 / white) + 0.5, 0, 255).astype(np.uint8))
    return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)


def _ends_early(jpeg: bytes) -> bool:
    """libjpeg paints what a file lacks grey. Unlike a real grey, that changes if more data follows."""
    longer = jpeg.rpartition(_END_OF_JPEG)[0] + b"\x55" * 4096 + _END_OF_JPEG
    with _decoding():
        return Image.open(io.BytesIO(longer)).tobytes() != Image.open(io.BytesIO(jpeg)).tobytes()


def _decode_jpeg(content: bytes, divisor: int) -> Array:
    """Through OpenCV, which takes half of Pillow's time on a small photo."""
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), _JPEG_MODES[divisor])
    if pixels is None:
        raise UnusableImageError(_DAMAGED)
    corners = pixels[:: len(pixels) - 1, :: pixels.shape[1] - 1]
    if [128, 128, 128] in corners.reshape(4, 3).tolist() and _ends_early(content):
        raise UnusableImageError(_DAMAGED)
    return pixels


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnusableImageError(_TOO_LARGE)
    if min(width, height) < MIN_SIDE:
        raise UnusableImageError(f"smaller than {MIN_SIDE} pixels")


class ImageFile:
    """A file whose header has been read, so that a huge image is refused before it is decoded."""

    def __init__(self, path: Path | str) -> None:
        self.content = _read_file(path)
        with _decoding():
            self._image = Image.open(io.BytesIO(self.content), formats=FORMATS)
        _check_size(*self._image.size)
        # OpenCV 4 would pass a file that was cut off, so any without the closing mark goes to Pillow.
        self._is_plain_jpeg = self._image.format in ("JPEG", "MPO") and self.content.endswith(_END_OF_JPEG)
        self._decoded: dict[int, Array] = {}

    def divisor(self, least_side: int | None) -> int:
        """A JPEG decodes much faster at a half, a quarter or an eighth of its size."""
        width, height = self._image.size
        if self._is_plain_jpeg and least_side:
            for divisor in (8, 4, 2):
                if width % divisor == height % divisor == 0 and min(width, height) >= divisor * least_side:
                    return divisor
        return 1

    def pixels(self, least_side: int | None = None) -> Array:
        """Upright 8-bit BGR, whatever the orientation, depth and colour space. It may be reduced to `least_side`."""
        divisor = self.divisor(least_side)
        if divisor not in self._decoded:
            if self._is_plain_jpeg:
                self._decoded[divisor] = _decode_jpeg(self.content, divisor)
            else:
                with _decoding():
                    self._decoded[divisor] = _to_bgr(ImageOps.exif_transpose(self._image))
        return self._decoded[divisor]


def pixels_of(image: Array | Image.Image, bgr: bool = False) -> Array:
    """An image in memory, as `read_image` would give its file. `bgr` is the order of an array's channels."""
    if isinstance(image, Image.Image):
        with _decoding():
            pixels = _to_bgr(ImageOps.exif_transpose(image))
    elif image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise UnusableImageError(
            f"an array must be uint8, with its 1, 3 or 4 channels last, not {image.dtype} {image.shape}"
        )
    else:
        channels = [0, 0, 0] if image.shape[2:] in ((), (1,)) else [0, 1, 2] if bgr else [2, 1, 0]
        pixels = np.atleast_3d(image).take(channels, axis=2)
    _check_size(pixels.shape[1], pixels.shape[0])
    return pixels


def read_image(path: Path | str) -> Array:
    return ImageFile(path).pixels()


def resize(image: Array, width: int, height: int) -> Array:
    """Shrinks by averaging over areas, so that fine detail does not alias."""
    if width >= image.shape[1]:
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    # OpenCV shrinks by a whole factor several times faster than by any other.
    down, across = image.shape[:2]
    if across % width and across % 2 == down % 2 == 0 and across >= 4 * width and down >= 4 * height:
        return resize(cv2.resize(image, (across // 2, down // 2), interpolation=cv2.INTER_AREA), width, height)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def encode_jpeg(image: Array) -> bytes:
    return cv2.imencode(".jpg", image)[1].tobytes()
