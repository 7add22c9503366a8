"""Writes everything that a generated net needs into a folder: lists, prototxts and starting weights."""

import shutil
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from d2c.caffe.schema import Message
from d2c.datasets.lists import describe_split, write_split
from d2c.datasets.pairs import falling_gaps, largest_gap, write_pairs
from d2c.datasets.table import Dataset, Split
from d2c.errors import UserError
from d2c.nets.design import DataFacts, Design, NetSettings, find_head
from d2c.nets.pretrained import download
from d2c.runs.transplant import transplant
from python_layers.batches import read_keys, stage_path
from python_layers.common import read_stored

START_WEIGHTS = "start.caffemodel"


@dataclass(frozen=True)
class TrainSettings:
    data: Path = Path("data/default")
    net: NetSettings = field(default_factory=NetSettings)
    split: str | None = None
    whole: bool = False  # train on the validation faces too
    pairs: Path | None = None
    weights: Path | None = None


class Preparation:
    def __init__(self, settings: TrainSettings, dataset: Dataset | None = None) -> None:
        self.settings = settings
        self.dataset = dataset or Dataset(settings.data)
        self.split = self._choose_faces()
        facts = DataFacts(
            str(settings.data.absolute()),
            "lists",
            self.dataset.profile,
            self.dataset.youngest,
            self.dataset.oldest,
            len(self.split.train),
            len(self.split.validation),
            any(self.dataset.faces[key].gender for key in self.split.train),
        )
        self.design = Design(settings.net, facts)
        self.ages = self.dataset.ages[self.split.train]
        self.gaps = self._choose_gaps()

    def _choose_faces(self) -> Split:
        split = self.dataset.split(self.settings.split)
        if self.settings.whole:
            split = replace(split, train=np.union1d(split.train, split.validation), validation=split.validation[:0])
        if find_head(self.settings.net.net).gender == "only":
            known = np.array([bool(face.gender) for face in self.dataset.faces])
            split = replace(
                split,
                train=split.train[known[split.train]],
                validation=split.validation[known[split.validation]],
            )
        return split

    def _choose_gaps(self) -> list[int]:
        if self.settings.pairs:
            return list(read_stored(self.settings.pairs, "pairs.json")["gaps"])
        if not self.design.recipe.curriculum:
            return [0]
        stored = self.dataset.split_folder(self.settings.split) / "pairs" / "pairs.json"
        if not stored.exists():
            return falling_gaps(self.ages)
        # The curriculum that make_pairs left, as far as these faces allow it.
        largest = largest_gap(self.ages)
        return sorted({min(gap, largest) for gap in read_stored(stored)["gaps"]}, reverse=True)

    def write_lists(self, folder: Path) -> None:
        fingerprint = self.dataset.fingerprint
        write_split(folder, self.split, describe_split(self.split, self.dataset.faces, fingerprint))
        if self.settings.pairs is None:
            write_pairs(folder / "pairs", self.split.train, self.ages, self.gaps, self.settings.net.seed, fingerprint)
            return
        (folder / "pairs").mkdir(exist_ok=True)
        for stage in range(len(self.gaps)):
            path = stage_path(str(self.settings.pairs), stage)
            if len(foreign := np.setdiff1d(read_keys(path, 2), self.split.train)):
                raise UserError(f"{path} names key {foreign[0]}, which is no training face of split {self.split.name}")
            shutil.copyfile(path, stage_path(str(folder / "pairs"), stage))
        shutil.copyfile(self.settings.pairs / "pairs.json", folder / "pairs" / "pairs.json")

    def weights_source(self) -> Path | None:
        hub_model = self.design.trunk.pretrained
        return self.settings.weights or (download(hub_model) if hub_model else None)

    def copy_user_layers(self, folder: Path) -> None:
        """A user's layers go with the run, since its model cannot be trained again without them."""
        for layer in self.design.net.layer:
            module = Path(self.settings.net.net).parent / f"{layer.python_param.module}.py"
            if module.is_file() and module.parent.resolve() != folder.resolve():
                shutil.copyfile(module, folder / module.name)

    def write(self, folder: Path, snapshot_prefix: str) -> None:
        self.write_lists(folder / "lists")
        self.design.write(folder, snapshot_prefix)
        self.copy_user_layers(folder)
        if source := self.weights_source():
            write_start_weights(source, self.design.net, folder)


def write_start_weights(source: Path, net: Message, folder: Path) -> None:
    loaded, fresh = transplant(source, net, folder / START_WEIGHTS)
    print(
        f"Loaded {len(loaded)} layers: {', '.join(loaded)}\nLeft fresh: {', '.join(fresh) or 'none'}",
        file=sys.stderr,
    )
