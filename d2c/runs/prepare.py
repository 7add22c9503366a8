"""Everything that a spec needs in a folder before it trains: lists, prototxts, layers and starting weights."""

import shutil
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from d2c.caffe.schema import Message
from d2c.datasets.lists import write_split
from d2c.datasets.pairs import write_pairs
from d2c.datasets.table import Dataset, Split
from d2c.errors import UserError
from d2c.files import write_file
from d2c.nets.generate import prototxts, solver_of, training_net
from d2c.nets.heads import find_head
from d2c.nets.pretrained import download
from d2c.nets.user_files import is_user_file
from d2c.runs import identity
from d2c.runs.folder import RunFolder
from d2c.runs.identity import Identity
from d2c.runs.transplant import transplant
from d2c.runs.weights import find_weights
from d2c.spec.faces import choose_faces
from d2c.spec.fields import RunSpec
from python_layers.batches import read_keys, stage_path


class Preparation:
    def __init__(self, spec: RunSpec, dataset: Dataset | None = None) -> None:
        self.spec = spec
        self.dataset = dataset or Dataset(Path(spec.data))
        if self.dataset.fingerprint != spec.facts.fingerprint:
            raise UserError(f"{spec.data} no longer holds the faces that this spec was made for")
        self.net = training_net(spec, lists=RunFolder(Path()).lists.name)
        self.weights = find_weights(Path(spec.weights)) if spec.weights else None
        own_files = [Path(name) for name in (spec.net, spec.trunk) if is_user_file(name)]
        self.sources = {path.name: path for path in own_files}
        self.sources |= identity.layer_sources(self.net, [path.parent for path in own_files])

    @cached_property
    def split(self) -> Split:
        gender_only = find_head(self.spec.net).gender == "only"
        return choose_faces(self.dataset, self.spec.split, self.spec.whole, gender_only)

    @cached_property
    def identity(self) -> Identity:
        solver = self.solver("", "")
        solver.ClearField("random_seed")  # so that runs which differ in their seed alone have equal files
        files = {
            identity.NET: identity.net_digest(self.net),
            identity.SOLVER: identity.digest(solver.SerializeToString(deterministic=True)),
            identity.EQUATIONS: identity.equations_digest(),
            **identity.source_digests(self.sources),
        }
        if self.weights:
            files["weights"] = identity.file_digest(self.weights)
        if self.spec.pairs:
            files["pairs"] = identity.file_digest(*sorted(Path(self.spec.pairs).glob("stage_*.txt")))
        return Identity(identity.settings_of(self.spec), files)

    def constant_mae(self) -> float:
        ages = self.dataset.ages[self.split.train]
        return float(np.abs(ages - np.median(ages)).mean())

    def solver(self, net_path: str, snapshot_prefix: str) -> Message:
        return solver_of(self.spec, net_path, snapshot_prefix)

    def prototxts(self, folder: Path, snapshot_prefix: str) -> dict[Path, str]:
        texts = prototxts(self.spec, self.net, RunFolder(folder).net_file.name, snapshot_prefix)
        return {folder / f"{name}.prototxt": text for name, text in texts.items()}

    def write(self, folder: Path, snapshot_prefix: str) -> None:
        run = RunFolder(folder)
        self._write_lists(run.lists)
        for path, text in self.prototxts(folder, snapshot_prefix).items():
            write_file(path, text)
        copy_sources(self.sources, folder)
        if self.weights:
            write_start_weights(self.weights, self.net, run)
        elif self.spec.pretrained:
            write_start_weights(download(self.spec.pretrained), self.net, run, self.spec.pretrained)

    def _write_lists(self, folder: Path) -> None:
        split, fingerprint = self.split, self.dataset.fingerprint
        write_split(folder, split, self.dataset)
        if self.spec.pairs:
            self._copy_pairs(Path(self.spec.pairs), folder / "pairs")
        else:
            ages = self.dataset.ages[split.train]
            write_pairs(folder / "pairs", split.train, ages, self.spec.gaps, self.spec.seed, fingerprint)

    def _copy_pairs(self, source: Path, target: Path) -> None:
        target.mkdir(exist_ok=True)
        for stage in range(len(self.spec.gaps)):
            path = stage_path(str(source), stage)
            if len(foreign := np.setdiff1d(read_keys(path, 2), self.split.train)):
                raise UserError(f"{path} names key {foreign[0]}, which is no training face of split {self.split.name}")
            shutil.copyfile(path, stage_path(str(target), stage))
        shutil.copyfile(source / "pairs.json", target / "pairs.json")


def copy_sources(sources: Mapping[str, Path], folder: Path) -> None:
    """A user's files go with the run, which trains on these copies whatever becomes of the originals."""
    for name, source in sources.items():
        if source.resolve() != (folder / name).resolve():
            write_file(folder / name, source.read_bytes())


def write_start_weights(source: Path, net: Message, run: RunFolder, name: str | None = None) -> None:
    loaded, fresh = transplant(source, net, run.start_weights, name)
    print(f"Loaded {len(loaded)} layers: {', '.join(loaded)}", file=sys.stderr)
    print(f"Left fresh: {', '.join(fresh) or 'none'}", file=sys.stderr)
