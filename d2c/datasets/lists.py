"""A split as the data layer reads it: key lists, the training mean, and the faces that a model will have seen."""

from pathlib import Path
from typing import Any

import numpy as np

from d2c import stored
from d2c.datasets.leaks import seen_records
from d2c.datasets.table import PARTS, Dataset, Split
from d2c.files import write_file
from python_layers.lineage import SEEN_FILE


def write_split(folder: Path, split: Split, dataset: Dataset, overlap: dict[str, int] | None = None) -> dict[str, Any]:
    """Returns the split's metadata. `overlap` is what a build has counted."""
    for part in PARTS:
        write_file(folder / f"{part}.txt", "".join(f"{key:08d}\n" for key in getattr(split, part).tolist()))
    write_file(folder / SEEN_FILE, seen_records(dataset, split.train, split.validation).tobytes())
    training = [dataset.faces[key] for key in split.train]
    metadata = {
        "name": split.name,
        "description": split.description,
        "fingerprint": dataset.fingerprint,
        "hashed": dataset.metadata["hashed"],
        "counts": {part: len(getattr(split, part)) for part in PARTS},
        "mean": np.mean([(face.blue, face.green, face.red) for face in training], axis=0).round(3).tolist(),
        "median_age": float(np.median(dataset.ages[split.train])),
        **(overlap or {}),
    }
    stored.write("lists", folder / "split.json", metadata)
    return metadata
