"""A built dataset: its description, its table of faces and its splits' key lists."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from d2c.errors import UserError, look_up
from d2c.files import read_csv, write_csv
from python_layers.batches import read_keys
from python_layers.common import Array, read_stored
from python_layers.face_store import describe_dataset

PARTS = ("train", "validation", "test")


@dataclass(slots=True)
class Face:
    """A row of faces.csv. Its position is its key."""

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


def write_faces(folder: Path, faces: Sequence[Face]) -> None:
    names = [column.name for column in fields(Face)]
    rows = ([key, *cells] for key, cells in enumerate(map(attrgetter(*names), faces)))
    write_csv(folder / "faces.csv", ["key", *names], rows)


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
        self.description: dict[str, Any] = describe_dataset(str(folder))
        self.profile: str = self.description["profile"]
        self.fingerprint: str = self.description["fingerprint"]
        self.youngest: int = self.description["youngest"]
        self.oldest: int = self.description["oldest"]

    @cached_property
    def faces(self) -> list[Face]:
        texts = ("gender", "subject", "race", "part", "digest")
        return [
            Face(
                file=row["file"],
                age=int(row["age"]),
                **{name: row[name] for name in texts},
                blue=float(row["blue"]),
                green=float(row["green"]),
                red=float(row["red"]),
            )
            for row in read_csv(self.folder / "faces.csv")
        ]

    @cached_property
    def ages(self) -> Array:
        return np.array([face.age for face in self.faces])

    def split_folder(self, name: str | None = None) -> Path:
        """The stored split behind `name`; a missing-ages variant has none of its own."""
        stored = re.sub(r"-T\d+$", "", name or self.description["default_split"])
        look_up(dict.fromkeys(self.description["splits"]), stored, f"split of {self.folder}")
        return self.folder / "splits" / stored

    def split(self, name: str | None = None) -> Split:
        """A stored split, or NAME-T4: the same without every fourth age on the training side."""
        folder = self.split_folder(name)
        description = read_stored(folder, "split.json")["description"]
        train, validation, test = (read_keys(str(folder / f"{part}.txt"))[:, 0] for part in PARTS)
        if name and name != folder.name:
            period = int(name.rpartition("-T")[2])
            if period < 2:
                raise UserError(f"split {name} would drop every age; T must be 2 or more")
            train, validation = (k[(self.ages[k] - self.youngest) % period != 0] for k in (train, validation))
            description += f"; every age in {period} dropped from training"
        return Split(name or folder.name, description, train, validation, test)
