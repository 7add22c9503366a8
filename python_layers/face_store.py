"""Read access to a built dataset's faces."""

import csv
import os
from typing import Any, Dict, Tuple

import lmdb
import numpy as np

from python_layers.common import GENDERS, UNKNOWN_GENDER, Array, read_stored
from python_layers.errors import UserError

# LMDB allows one handle per file in a process.
_environments: Dict[Tuple[int, int], Any] = {}


def record_key(index: int) -> bytes:
    return b"%08d" % index


def describe_dataset(folder: str) -> Dict[str, Any]:
    if not os.path.isfile(os.path.join(folder, "dataset.json")):
        raise UserError(
            f"no dataset at {folder}. Build one with: python tools/make_lmdb.py SOURCE --out {folder}"
            " (installed: d2c make-lmdb)"
        )
    return read_stored(folder, "dataset.json")


def _open_lmdb(path: str) -> Any:
    status = os.stat(os.path.join(path, "data.mdb"))
    identity = (status.st_dev, status.st_ino)
    if identity not in _environments:
        try:
            environment = lmdb.open(path, readonly=True, lock=False)
        except lmdb.Error as error:
            raise UserError(f"{path} is damaged ({error}); build the dataset again") from error
        # Reading past the end of a mapped file kills the process without a word.
        if status.st_size < (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]:
            environment.close()
            raise UserError(f"{path} is cut short; copy or build the dataset again")
        _environments[identity] = environment
    return _environments[identity]


class FaceStore:
    """Pixels, ages and genders by key."""

    def __init__(self, folder: str) -> None:
        self.description = describe_dataset(folder)
        self.size: int = self.description["framing"]["size"]
        self._transaction = _open_lmdb(os.path.join(folder, "lmdb")).begin(buffers=True)
        codes = {word: code for code, word in enumerate(GENDERS)}
        with open(os.path.join(folder, "faces.csv"), encoding="utf-8-sig", newline="") as file:
            labels = [(int(row["age"]), codes.get(row["gender"], UNKNOWN_GENDER)) for row in csv.DictReader(file)]
        self.ages, self.genders = np.array(labels, np.float32).T

    def pixels(self, key: int) -> Array:
        """A (3, size, size) BGR view into the mapped file."""
        record = self._transaction.get(record_key(key))
        count = 3 * self.size**2
        # Our Datums end with the pixels and then two bytes of label, so no parsing is needed.
        return np.frombuffer(record, np.uint8, count, len(record) - count - 2).reshape(3, self.size, self.size)
