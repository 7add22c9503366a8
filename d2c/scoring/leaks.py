"""Which faces of a dataset a model or its ancestors have seen."""

import numpy as np

from d2c.datasets.leaks import subject_codes
from d2c.datasets.table import Dataset
from d2c.faces.hashing import find_copies
from d2c.runs.lineage import Training
from python_layers.common import Array

_USERS_OWN_KINDS = ("table", "list", "folders")


def _leaked_by(training: Training, seen: Array, dataset: Dataset, part: str) -> Array | None:
    """Which faces of `dataset` one training has had. None if their hashes cannot be compared."""
    framing = dataset.metadata["framing"]
    came_cut_out = framing["crop"] == "aligned" and not framing["landmark_points"]
    if training["hashed"] == "photos" and dataset.metadata["hashed"] == "faces" and not came_cut_out:
        return None
    hashes = dataset.face_hashes if training["hashed"] == "faces" and not came_cut_out else dataset.hashes
    copy_of, subjects = find_copies(hashes, seen["hash"]), subject_codes(dataset.faces)
    shared = copy_of >= 0
    # Two sets count their subjects alike if they are one published set, or if the photos that they share say so.
    same_set = training["kind"] == dataset.metadata["kind"] and training["kind"] not in _USERS_OWN_KINDS
    same_ids = same_set or (subjects[shared] == seen["subject"][copy_of[shared]]).sum() > shared.sum() / 2
    if part == "validation":  # a model may be chosen on the same faces again; it must not have been trained on them
        seen = seen[: training["trained"]]
        shared = find_copies(hashes, seen["hash"]) >= 0
    if not same_ids:
        return shared
    leaked: Array = shared | ((subjects != 0) & np.isin(subjects, seen["subject"]))
    return leaked


def find_leaked(trainings: list[tuple[Training, Array | None]], dataset: Dataset, part: str) -> tuple[Array, list[str]]:
    """For each key, whether the model has seen its photo or subject; and the trainings of which that is unknown."""
    leaked, unknown = np.zeros(len(dataset.faces), bool), []
    for training, seen in trainings:
        if seen is None or (found := _leaked_by(training, seen, dataset, part)) is None:
            unknown.append(training["name"])
        else:
            leaked |= found
    return leaked, unknown
