"""The ways to split faces into training, validation and test keys."""

import re
from collections.abc import Sequence

import numpy as np

from d2c.datasets.leaks import group_faces
from d2c.datasets.morph import regenerate_subsets
from d2c.datasets.table import Face, Split
from d2c.errors import UserError
from python_layers.common import Array

PROTOCOLS = "holdout, given, morph, imdb-wiki, lopo, or Kfold such as 4fold"
_TEST_SHARE = 0.2
_VALIDATION_SHARE = 0.1


def check_protocol(name: str) -> None:
    if not re.fullmatch(r"holdout|given|morph|imdb-wiki|lopo|([2-9]|[1-9]\d)fold", name):
        raise UserError(f"unknown protocol {name!r}; choose from {PROTOCOLS}")


class Splitter:
    """Draws only whole groups, so that no subject and no image lands on two sides."""

    def __init__(self, faces: Sequence[Face], seed: int) -> None:
        self.faces = faces
        self.groups = group_faces(faces)
        self.random = np.random.default_rng(seed)
        self.keys = np.arange(len(faces))
        unknown = sum(not face.subject for face in faces)
        self.how = "by subject" if not unknown else "without subject ids, so a person may be on both sides"
        if 0 < unknown < len(faces):
            self.how = f"by subject, but {unknown} faces have no subject id"

    def _draw(self, keys: Array, count: float) -> Array:
        """Whole groups among `keys` with about `count` faces: at least one group, never all."""
        groups, sizes = np.unique(self.groups[keys], return_counts=True)
        order = self.random.permutation(len(groups))
        taken = np.abs(np.cumsum(sizes[order]) - count).argmin() + 1 if len(groups) else 0
        chosen: Array = keys[np.isin(self.groups[keys], groups[order[: min(taken, len(groups) - 1)]])]
        return chosen

    def split(self, name: str, description: str, train: Array, test: Array, validation: Array | None = None) -> Split:
        if validation is None or not len(validation):
            # Given lists may overlap. What validation chooses must not rest on copies of test faces.
            clean = train[~np.isin(self.groups[train], self.groups[test])]
            validation = self._draw(clean if len(clean) else train, _VALIDATION_SHARE * len(train))
            train = np.setdiff1d(train, validation)
        if len(train) < 2 or not len(test):
            raise UserError(
                f"split {name} would have {len(train)} training and {len(test)} test faces; it needs more faces or "
                "more subjects"
            )
        return Split(name, description, train, validation, test)

    def _leave_out(self, name: str, description: str, test: Array) -> Split:
        return self.split(name, description, np.setdiff1d(self.keys, test), test)

    def holdout(self) -> list[Split]:
        test = self._draw(self.keys, _TEST_SHARE * len(self.keys))
        return [self._leave_out("holdout", f"80/20, drawn {self.how}", test)]

    def folds(self, count: int) -> list[Split]:
        sizes = np.bincount(self.groups)
        order = self.random.permutation(len(sizes))
        fold_of, filled = np.zeros(len(sizes), int), [0] * count
        for group in order[np.argsort(-sizes[order], kind="stable")]:
            fold_of[group] = fold = filled.index(min(filled))
            filled[fold] += sizes[group]
        return [
            self._leave_out(
                f"fold{n + 1}",
                f"fold {n + 1} of {count}, drawn {self.how}",
                self.keys[fold_of[self.groups] == n],
            )
            for n in range(count)
        ]

    def leave_one_person_out(self) -> list[Split]:
        if not all(face.subject for face in self.faces):
            raise UserError("leave-one-person-out needs a subject id for every face")
        tests = [self.keys[self.groups == group] for group in range(self.groups.max() + 1)]
        return [
            self._leave_out(f"person{n}", f"leaves out subject {self.faces[test[0]].subject}", test)
            for n, test in enumerate(tests, 1)
        ]

    def morph(self, lists: Sequence[Array] | None = None) -> list[Split]:
        how = "the given lists"
        if lists is None:
            subset, how = regenerate_subsets(self.faces, self.groups, self.random)
            lists = [self.keys[subset == n] for n in range(3)]
        return [
            self.split(
                f"s{n + 1}",
                f"S{n + 1} against S{2 - n}+S3, {how}",
                lists[n],
                np.union1d(lists[1 - n], lists[2]),
            )
            for n in (0, 1)
        ]

    def from_source(self, name: str) -> list[Split]:
        """The parts or folds that the source itself assigns."""
        parts = np.array([face.part for face in self.faces])
        folds = sorted({str(part) for part in parts if part.startswith("fold")}, key=lambda part: int(part[4:]))
        if folds:
            return [self._leave_out(fold, f"{fold} as given", self.keys[parts == fold]) for fold in folds]
        train, validation, test = (self.keys[parts == part] for part in ("train", "validation", "test"))
        if not len(train) or not len(test):
            needs = "imdb.mat and wiki.mat" if name == "imdb-wiki" else "lists, or a split column with train and test"
            raise UserError(f"protocol {name} needs {needs}")
        description = "train on IMDB, test on WIKI" if name == "imdb-wiki" else "the source's own split"
        return [self.split(name, description, train, test, validation)]


def make_splits(faces: Sequence[Face], protocol: str, lists: Sequence[Array] = (), seed: int = 0) -> list[Split]:
    """`lists` are the user's: training and test keys, or MORPH II's S1, S2 and S3."""
    splitter = Splitter(faces, seed)
    if protocol == "morph":
        return splitter.morph(lists or None)
    if lists:
        return [splitter.split("given", "the given lists", lists[0], lists[1])]
    if protocol == "holdout":
        return splitter.holdout()
    if protocol == "lopo":
        return splitter.leave_one_person_out()
    if protocol.endswith("fold"):
        return splitter.folds(int(protocol.removesuffix("fold")))
    return splitter.from_source(protocol)
