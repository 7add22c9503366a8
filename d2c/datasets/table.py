"""A built dataset: its metadata, its table of faces and its splits' key lists."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from d2c import stored
from d2c.errors import UserError, look_up
from d2c.files import unescaped, write_csv
from python_layers.batches import read_keys
from python_layers.common import Array
from python_layers.face_store import FaceStore, dataset_file, read_face_table

PARTS = ("train", "validation", "test")
HASHES = "hashes.bin"


@dataclass(slots=True)
class Face:
    """A row of faces.csv. Its position in `Dataset.faces` is its key."""

    file: str
    age: int
    gender: str
    subject: str
    race: str
    part: str
    digest: str  # of the stored pixels
    blue: float
    green: float
    red: float


_COLUMNS = [column.name for column in fields(Face)]


def write_faces(folder: Path, faces: Sequence[Face]) -> None:
    rows = ((key, *cells) for key, cells in enumerate(map(attrgetter(*_COLUMNS), faces)))
    write_csv(folder / "faces.csv", ["key", *_COLUMNS], rows)


@dataclass(frozen=True)
class Split:
    name: str
    description: str
    train: Array
    validation: Array
    test: Array


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.metadata: dict[str, Any] = stored.read("dataset", Path(dataset_file(str(folder))))
        try:
            self.profile: str = self.metadata["profile"]
            self.fingerprint: str = self.metadata["fingerprint"]
            self.youngest: int = self.metadata["youngest"]
            self.oldest: int = self.metadata["oldest"]
        except KeyError as error:
            raise UserError(f"{folder / 'dataset.json'} is damaged or was not written by d2c (no {error})") from error

    @cached_property
    def faces(self) -> list[Face]:
        columns = read_face_table(str(self.folder), self.metadata, _COLUMNS)
        readers: list[Any] = [unescaped if column.type is str else column.type for column in fields(Face)]
        try:
            return list(map(Face, *map(map, readers, columns, strict=True), strict=True))
        except ValueError as error:
            raise UserError(f"{self.folder / 'faces.csv'} has been changed and cannot be read ({error})") from error

    @cached_property
    def ages(self) -> Array:
        return np.array([face.age for face in self.faces])

    @cached_property
    def face_hashes(self) -> Array:
        """The perceptual hash of each stored face."""
        from d2c.faces.hashing import as_array, perceptual_hash

        store = FaceStore(str(self.folder))
        images = (np.dstack(list(store.pixels(key))) for key in range(self.metadata["count"]))
        return as_array(b"".join(map(perceptual_hash, images)))

    @cached_property
    def hashes(self) -> Array:
        """Each face's identity: the perceptual hash of its source photo, where the dataset has kept that."""
        if self.metadata["hashed"] == "faces":
            return self.face_hashes
        hashes = np.fromfile(self.folder / HASHES, np.uint8)
        if len(hashes) != 16 * self.metadata["count"]:
            raise UserError(f"{self.folder / HASHES} is cut short; copy or build the dataset again")
        return hashes.reshape(-1, 16)

    def split_folder(self, name: str | None = None) -> Path:
        """The stored split behind `name`; a missing-ages variant has none of its own."""
        base = re.sub(r"-T\d+$", "", name or self.metadata["default_split"])
        look_up(dict.fromkeys(self.metadata["splits"]), base, f"split of {self.folder}")
        return self.folder / "splits" / base

    def split_metadata(self, name: str | None = None) -> dict[str, Any]:
        return stored.read("lists", self.split_folder(name) / "split.json")

    def split(self, name: str | None = None) -> Split:
        """A stored split, or NAME-T4: the same without every fourth age on the training side."""
        folder = self.split_folder(name)
        description = self.split_metadata(name)["description"]
        train, validation, test = (read_keys(str(folder / f"{part}.txt"))[:, 0] for part in PARTS)
        if name and name != folder.name:
            period = int(name.rpartition("-T")[2])
            if period < 2:
                raise UserError(f"split {name} would drop every age; T must be 2 or more")
            kept = (self.ages - self.youngest) % period != 0
            train, validation = train[kept[train]], validation[kept[validation]]
            description += f"; every age in {period} dropped from training"
        return Split(name or folder.name, description, train, validation, test)


def aside_folder(folder: Path, fingerprint: str) -> Path:
    """Where a dataset goes when another is built in its place."""
    folder = folder.resolve()
    return folder.parent / f"{folder.name}.{fingerprint[:8]}"


def find_dataset(folder: Path, fingerprint: str) -> Dataset | None:
    """The dataset that was once in `folder`, if it is still there or was moved aside by a later build."""
    for place in (folder, aside_folder(folder, fingerprint)):
        with suppress(UserError):
            if (dataset := Dataset(place)).fingerprint == fingerprint:
                return dataset
    return None
