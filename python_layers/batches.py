"""Which faces a batch holds and how they are seen: a pure function of (seed, batch number)."""

import os
from typing import Any, Dict, Optional, Sequence, Tuple

import numpy as np

from python_layers.augmentation import Augmentation
from python_layers.common import Array, read_stored
from python_layers.errors import UserError
from python_layers.face_store import FaceStore
from python_layers.lineage import SEEN_FILE, add_training
from python_layers.preprocess import InputSpec, Views, centre_views

_ORDER, _VIEWS = range(2)  # independent random streams


def read_keys(path: str, columns: int = 1) -> Array:
    """The leading key columns of a key list or a pair list."""
    if os.path.getsize(path) == 0:
        return np.zeros((0, columns), np.int64)
    try:
        with open(path, encoding="utf-8-sig") as file:
            return np.loadtxt(file, np.int64, usecols=range(columns), ndmin=2)
    except ValueError as error:
        raise UserError(f"{path}: each line must start with {columns} key(s): {error}") from error


def stage_path(folder: str, stage: int) -> str:
    return os.path.join(folder, f"stage_{stage + 1}.txt")


class Batches:
    """The data layer's settings and its choices. Both engines only apply them."""

    def __init__(
        self,
        data: str,
        input: Dict[str, Any],
        ages: Sequence[int],
        lists: Optional[str] = None,
        batch: int = 2,
        seed: int = 0,
        curriculum: int = 0,
        augment: bool = False,
        parts: int = 1,
        **augmentation: Any,
    ) -> None:
        self.store = FaceStore(data)
        dataset = self.store.metadata
        self.lists = lists or os.path.join(data, "splits", dataset["default_split"])
        split = read_stored(self.lists, "split.json")
        pairs = read_stored(self.lists, "pairs", "pairs.json")
        if {split["fingerprint"], pairs["fingerprint"]} != {dataset["fingerprint"]}:
            raise UserError(f"the lists in {self.lists} were made for other faces than those in {data}")
        if dataset["youngest"] < ages[0] or dataset["oldest"] > ages[1]:
            raise UserError(
                f"this net is for ages {ages[0]}-{ages[1]}, but {data} has ages "
                f"{dataset['youngest']}-{dataset['oldest']}. Generate one with tools/make_prototxt.py."
            )
        if batch < 2 or batch % 2:
            raise UserError(f"a batch holds pairs, so its size must be even, not {batch}")
        for name, strength in augmentation.items():
            if name not in Augmentation._fields:
                raise UserError(f"the data layer has no setting {name!r}")
            if not 0 <= strength <= 1:
                raise UserError(f"{name} must be from 0 to 1, not {strength}")
        self.spec = InputSpec(**input)
        if self.spec.mean is None and not self.spec.standardise:
            self.spec = self.spec._replace(mean=split["mean"])
        self.batch, self.seed, self.parts = batch, seed, parts
        self.augmentation = Augmentation(**augmentation) if augment else None
        # The last stage, which has the ties, begins when the curriculum ends.
        earlier = len(pairs["gaps"]) - 1
        self.stage_starts = [curriculum * stage // max(earlier, 1) for stage in range(earlier + 1)]
        self._stage: Tuple[int, Array] = (-1, np.zeros(0))
        self._lap: Tuple[Tuple[int, int], Array] = ((-1, -1), np.zeros(0))
        self.validation = read_keys(os.path.join(self.lists, "validation.txt"))[:, 0]
        self.metadata = {
            "data": os.path.abspath(data),
            "dataset": {name: dataset[name] for name in dataset if name not in ("splits", "cleaning")},
            "split": split,
            "input": self.spec._asdict(),
            "ages": list(ages),
        }

    def record_training(self, metadata_blob: Array, seen_blob: Optional[Array]) -> None:
        """Call once, after any starting weights have been loaded into these blobs."""
        faces, path = None, os.path.join(self.lists, SEEN_FILE)
        if os.path.exists(path):
            with open(path, "rb") as file:
                faces = file.read()
        add_training(self.metadata, faces, metadata_blob, seen_blob)

    def _pairs(self, stage: int) -> Array:
        if self._stage[0] != stage:
            path = stage_path(os.path.join(self.lists, "pairs"), stage)
            pairs = read_keys(path, 2)
            if not len(pairs) or pairs.min() < 0 or pairs.max() >= len(self.store.ages):
                raise UserError(f"{path} is empty or names a key that the dataset lacks")
            self._stage = (stage, pairs)
        return self._stage[1]

    def _ordered_pairs(self, stage: int, lap: int) -> Array:
        """A list is read as written first, then in a new order on each further lap."""
        if self._lap[0] != (stage, lap):
            pairs = self._pairs(stage)
            random = np.random.RandomState([self.seed, _ORDER, stage, lap])
            self._lap = ((stage, lap), pairs[random.permutation(len(pairs))] if lap else pairs)
        return self._lap[1]

    def training(self, number: int) -> Tuple[Array, Views]:
        """Keys and views of a training batch, in which face i is paired with face i + N/2."""
        stage = int(np.searchsorted(self.stage_starts, number, side="right")) - 1
        half = self.batch // 2
        positions = (number - self.stage_starts[stage]) * half + np.arange(half)
        laps, rows = np.divmod(positions, len(self._pairs(stage)))
        pairs = [self._ordered_pairs(stage, int(lap))[rows[laps == lap]] for lap in np.unique(laps)]
        return np.concatenate(pairs).T.ravel(), self._views(number)

    def _views(self, number: int) -> Views:
        if self.augmentation is None:
            return centre_views(self.spec, self.batch)
        return self.augmentation.draw(np.random.RandomState([self.seed, _VIEWS, number]), self.spec, self.batch)

    def validating(self, number: int) -> Tuple[Array, Views]:
        """One of `parts` nearly equal batches, so that a pass sees each validation face once."""
        if not len(self.validation):
            raise UserError(f"{self.lists} has no validation faces; remove test_iter from the solver")
        parts = min(self.parts, len(self.validation))
        part = number % self.parts % parts
        size, longer = divmod(len(self.validation), parts)  # the first few have one more
        start = part * size + min(part, longer)
        keys = self.validation[start : start + size + (part < longer)]
        return keys, centre_views(self.spec, len(keys))
