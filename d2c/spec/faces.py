"""Which of a dataset's faces a run trains on, and in which curriculum."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from d2c import stored
from d2c.datasets.pairs import falling_gaps, largest_gap
from d2c.datasets.table import Dataset, Split
from d2c.errors import UserError
from d2c.spec.fields import DataFacts, RunSpec


def choose_faces(dataset: Dataset, split_name: str | None, whole: bool, gender_only: bool) -> Split:
    split = dataset.split(split_name)
    if whole:
        split = replace(split, train=np.union1d(split.train, split.validation), validation=split.validation[:0])
    if gender_only:
        known = np.array([bool(face.gender) for face in dataset.faces])
        train, validation = (keys[known[keys]] for keys in (split.train, split.validation))
        split = replace(split, train=train, validation=validation)
    return split


def measure_facts(dataset: Dataset, split: Split) -> DataFacts:
    has_gender = any(dataset.faces[key].gender for key in split.train)
    return DataFacts(
        dataset.fingerprint, dataset.youngest, dataset.oldest, len(split.train), len(split.validation), has_gender
    )


def choose_gaps(spec: RunSpec, dataset: Dataset, split: Split) -> tuple[int, ...]:
    if spec.pairs:
        given = tuple(stored.read("lists", Path(spec.pairs, "pairs.json"))["gaps"])
        if spec.gaps not in ((), given):
            raise UserError(f"the pair lists in {spec.pairs} have the gaps {list(given)}, not {list(spec.gaps)}")
        return given
    if spec.gaps:
        return spec.gaps
    if not spec.schedule.curriculum:
        return (0,)
    ages = dataset.ages[split.train]
    own_pairs = dataset.split_folder(spec.split) / "pairs" / "pairs.json"
    if not own_pairs.exists():
        return tuple(falling_gaps(ages))
    # The curriculum that make_pairs left, as far as these faces allow it.
    largest = largest_gap(ages)
    return tuple(sorted({min(gap, largest) for gap in stored.read("lists", own_pairs)["gaps"]}, reverse=True))
