"""Copies of photos with each face's box and age drawn on."""

from collections.abc import Sequence
from itertools import count, groupby
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from d2c.faces.images import read_image
from d2c.files import replacing
from d2c.serving.predictor import Prediction

_GREEN = (90, 230, 90)
_LEAST_FONT_SIZE = 13


def _draw_label(picture: Image.Image, face: Prediction, left: int, top: int, size: int) -> None:
    """Dark text on a plain ground, above the box but never beyond the picture's edge."""
    words = [f"{face.age:.0f}"] if face.age is not None else []
    if face.gender:
        words.append(face.gender)
    font, margin = ImageFont.load_default(size), size // 5
    width, height = round(font.getlength(" ".join(words))) + 2 * margin, size + margin
    x, y = max(0, min(left, picture.width - width)), max(0, top - height)
    canvas = ImageDraw.Draw(picture)
    canvas.rectangle((x, y, x + width, y + height), _GREEN)
    canvas.text((x + margin, y + height / 2), " ".join(words), "black", font, anchor="lm")


def annotate(predictions: Sequence[Prediction], folder: Path) -> None:
    for file, rows in groupby((row for row in predictions if row.box), key=lambda row: row.file):
        picture = Image.fromarray(read_image(file)[..., ::-1])
        faces = [(row, row.box) for row in rows if row.box]
        for _, (left, top, right, bottom) in faces:
            line = (right - left) // 100 + 1
            ImageDraw.Draw(picture).rectangle((left, top, right, bottom), outline=_GREEN, width=line)
        for face, (left, top, right, _) in faces:  # after the boxes, so that none crosses a label
            _draw_label(picture, face, left, top, max(_LEAST_FONT_SIZE, (right - left) // 6))
        # Never over an existing file: it could be the user's own, or a namesake from another folder.
        names = (folder / f"{Path(file).stem}_ages{n or ''}.jpg" for n in count())
        with replacing(next(name for name in names if not name.exists())) as scratch:
            picture.save(scratch, quality=95, subsampling=0)
