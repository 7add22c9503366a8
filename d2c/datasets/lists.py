"""A split as the data layer reads it: key lists, the training mean and a description."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from d2c.datasets.leaks import find_leaks
from d2c.datasets.table import PARTS, Face, Split
from d2c.files import write_file, write_stored


def describe_split(split: Split, faces: Sequence[Face], fingerprint: str) -> dict[str, Any]:
    training = [faces[key] for key in split.train]
    seen = training + [faces[key] for key in split.validation]
    same_image, same_subject = find_leaks(seen, [faces[key] for key in split.test])
    return {
        "name": split.name,
        "description": split.description,
        "fingerprint": fingerprint,
        "counts": {part: len(getattr(split, part)) for part in PARTS},
        "mean": np.mean([(face.blue, face.green, face.red) for face in training], axis=0).round(3).tolist(),
        "median_age": float(np.median([face.age for face in training])),
        "test_images_seen": int(same_image.sum()),
        "test_subjects_seen": int(same_subject.sum()),
    }


def write_split(folder: Path, split: Split, description: dict[str, Any]) -> None:
    for part in PARTS:
        write_file(folder / f"{part}.txt", "".join(f"{key:08d}\n" for key in getattr(split, part).tolist()))
    write_stored(folder / "split.json", description)
