"""Copies of photos with each face's box and age drawn on."""

from collections.abc import Sequence
from itertools import count, groupby
from pathlib import Path

import cv2

from d2c.faces.images import read_image
from d2c.files import write_file
from d2c.serving.predictor import Prediction

_GREEN, _BLACK = (90, 230, 90), (0, 0, 0)


def annotate(predictions: Sequence[Prediction], folder: Path) -> None:
    for file, faces in groupby((p for p in predictions if p.box), key=lambda prediction: prediction.file):
        photo = read_image(file)
        for face in faces:
            left, top, right, bottom = face.box or []
            label = " ".join(filter(None, ["" if face.age is None else f"{face.age:.0f}", face.gender]))
            scale = max(0.4, (right - left) / 220)
            corner, line = (max(left, 0) + 2, max(top - 6, round(26 * scale))), max(1, round(2 * scale))
            cv2.rectangle(photo, (left, top), (right, bottom), _GREEN, line)
            for colour, thickness in ((_BLACK, line + 2), (_GREEN, line)):
                cv2.putText(photo, label, corner, cv2.FONT_HERSHEY_SIMPLEX, scale, colour, thickness, cv2.LINE_AA)
        # Never over an existing file: it could be the user's own, or a namesake from another folder.
        names = (folder / f"{Path(file).stem}_ages{n or ''}.jpg" for n in count())
        write_file(next(name for name in names if not name.exists()), cv2.imencode(".jpg", photo)[1].tobytes())
