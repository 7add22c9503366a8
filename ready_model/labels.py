"""The students' label tables: true ages, the teacher's, or the mean of both."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from d2c.files import write_csv
from ready_model.sources import Row
from ready_model.teacher import Teacher

_BEYOND_THE_LISTS = 3  # years by which an estimate may miss the lists' ages, for a face that may still be within them


@dataclass(frozen=True)
class Labeller:
    features: Mapping[Path, Tensor]

    def estimates(self, teacher: Teacher, rows: Sequence[Row]) -> list[float]:
        return teacher(torch.stack([self.features[row.path] for row in rows])).tolist()

    def train_teacher(self, rows: Sequence[Row]) -> Teacher:
        training = [row for row in rows if row.split == "train"]
        features = torch.stack([self.features[row.path] for row in training])
        return Teacher(features, torch.tensor([row.age for row in training]))

    def error(self, teacher: Teacher, rows: Sequence[Row], split: str) -> float:
        scored = [row for row in rows if row.split == split]
        estimates, ages = torch.tensor(self.estimates(teacher, scored)), torch.tensor([row.age for row in scored])
        return float((estimates - ages).abs().mean())

    def taught(self, teacher: Teacher, rows: Sequence[Row]) -> list[Row]:
        """Validation and test faces keep their true ages."""
        labelled = []
        for row, estimate in zip(rows, self.estimates(teacher, rows), strict=True):
            age = estimate if row.age is None else (row.age + estimate) / 2
            labelled.append(replace(row, age=age) if row.split == "train" else row)
        return labelled

    def within(self, teacher: Teacher, rows: Sequence[Row], youngest: float, oldest: float) -> list[Row]:
        aged = zip(rows, self.estimates(teacher, rows), strict=True)
        return [row for row, age in aged if youngest - _BEYOND_THE_LISTS <= age <= oldest + _BEYOND_THE_LISTS]


def write_table(path: Path, rows: Sequence[Row]) -> Path:
    """As `d2c make-lmdb` reads it. The last column is for people."""
    columns = ["path", "age", "gender", "race", "split", "source"]
    cells = ([os.path.relpath(r.path, path.parent), r.age, r.gender, r.race, r.split, r.source] for r in rows)
    write_csv(path, columns, cells)
    return path
