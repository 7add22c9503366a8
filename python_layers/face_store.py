"""Read access to a built dataset's faces."""

import csv
import os
import zlib
from typing import Any, Dict, List, Sequence, Tuple

import lmdb
import numpy as np

from python_layers.common import GENDERS, UNKNOWN_GENDER, Array, read_stored
from python_layers.errors import UserError

# LMDB allows one handle per file in a process.
_environments: Dict[Tuple[int, int], Any] = {}


def record_key(index: int) -> bytes:
    return b"%08d" % index


def dataset_file(folder: str) -> str:
    path = os.path.join(folder, "dataset.json")
    if not os.path.isfile(path):
        raise UserError(
            f"no dataset at {folder}. Build one with: python tools/make_lmdb.py SOURCE --out {folder}"
            " (installed: d2c make-lmdb)"
        )
    return path


def describe_dataset(folder: str) -> Dict[str, Any]:
    return read_stored(dataset_file(folder))


def label_checksum(ages: Sequence[object], genders: Sequence[str]) -> int:
    return zlib.crc32(",".join(f"{age}{gender}" for age, gender in zip(ages, genders)).encode())


def read_face_table(folder: str, metadata: Dict[str, Any], names: Sequence[str]) -> List[Sequence[str]]:
    """Some columns of faces.csv, in the order of the keys however the file has been sorted."""
    path = os.path.join(folder, "faces.csv")
    advice = "Undo the change, or edit the source's labels and build the dataset again."
    try:
        with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
            header, *rows = filter(any, csv.reader(file))
        key = header.index("key")
        rows.sort(key=lambda row: int(row[key]))
        columns = dict(zip(header, zip(*rows)))
        keys, checksum = [int(text) for text in columns["key"]], label_checksum(columns["age"], columns["gender"])
        wanted: List[Sequence[str]] = [columns[name] for name in names]
    except (ValueError, LookupError, csv.Error) as error:
        raise UserError(f"{path} has been changed and cannot be read ({error}). {advice}") from error
    if keys != list(range(metadata["count"])):
        raise UserError(f"{path} no longer has one row for each of the {metadata['count']} faces. {advice}")
    if checksum != metadata.get("label_checksum", checksum):
        raise UserError(f"{path} has other ages or genders than the dataset was built with. {advice}")
    return wanted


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
        self.metadata = describe_dataset(folder)
        self.size: int = self.metadata["framing"]["size"]
        self._transaction = _open_lmdb(os.path.join(folder, "lmdb")).begin(buffers=True)
        ages, genders = read_face_table(folder, self.metadata, ["age", "gender"])
        codes = {word: code for code, word in enumerate(GENDERS)}
        self.ages = np.array([int(age) for age in ages], np.float32)
        self.genders = np.array([codes.get(gender, UNKNOWN_GENDER) for gender in genders], np.float32)

    def pixels(self, key: int) -> Array:
        """A (3, size, size) BGR view into the mapped file."""
        record = self._transaction.get(record_key(key))
        count = 3 * self.size**2
        # Our Datums end with the pixels and then two bytes of label, so no parsing is needed.
        return np.frombuffer(record, np.uint8, count, len(record) - count - 2).reshape(3, self.size, self.size)
