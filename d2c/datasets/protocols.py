"""The ways to split faces into training, validation and test keys."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from d2c.datasets.leaks import group_faces
from d2c.datasets.morph import regenerate_subsets
from d2c.datasets.sides import Photo, draw_lots, group_names
from d2c.datasets.table import PARTS, Face, Split
from d2c.errors import UserError
from python_layers.common import Array

PROTOCOLS = "holdout, given, morph, imdb-wiki, lopo, or Kfold such as 4fold"
_TEST_SHARE = 0.2
_VALIDATION_SHARE = 0.1


def check_protocol(name: str) -> None:
    if not re.fullmatch(r"holdout|given|morph|imdb-wiki|lopo|([2-9]|[1-9]\d)fold", name):
        raise UserError(f"unknown protocol {name!r}; choose from {PROTOCOLS}")


class Splitter:
    """Each group of linked faces draws its own lots, so it is never divided and other faces do not move it."""

    def __init__(
        self,
        faces: Sequence[Face],
        photos: Sequence[Photo],
        copies: Array,
        seed: int = 0,
        earlier: Mapping[str, Array] | None = None,
    ) -> None:
        """`earlier` has the sides that faces had before the set grew, which outrank their lots."""
        self.faces, self.seed, self.earlier = faces, seed, earlier or {}
        self.keys = np.arange(len(faces))
        groups = group_faces(faces, copies)
        # Numbered by name, the groups do not depend on the order of the faces.
        names, numbers = np.unique(np.array(group_names(faces, photos, groups), object), return_inverse=True)
        self.groups = numbers[groups]
        self.test_lots, self.validation_lots = draw_lots(names.tolist(), seed)
        unknown = sum(not face.subject for face in faces)
        self.how = "by subject" if not unknown else "without subject ids, so a person may be on both sides"
        if 0 < unknown < len(faces):
            self.how = f"by subject, but {unknown} faces have no subject id"

    def _earlier_groups(self, split: str, part: str) -> Array:
        if split not in self.earlier:
            return self.groups[:0]
        groups: Array = self.groups[self.earlier[split] == PARTS.index(part)]
        return groups

    def _draw(self, keys: Array, lots: Array, share: float) -> Array:
        """Those of `keys` whose group's lot is below `share`: at least one group, and never all."""
        groups = np.unique(self.groups[keys])
        ranked = groups[np.argsort(lots[groups], kind="stable")]
        count = min(max(1, int((lots[groups] < share).sum())), len(groups) - 1)
        chosen: Array = keys[np.isin(self.groups[keys], ranked[:count])]
        return chosen

    def _hold_out_validation(self, name: str, train: Array, test: Array) -> Array:
        # A lot moved by 1 keeps its group in or out, whatever the share.
        lots = self.validation_lots.copy()
        lots[self._earlier_groups(name, "validation")] -= 1
        lots[self._earlier_groups(name, "train")] += 2
        # Given lists may overlap. What validation chooses must not rest on copies of test faces.
        clean = train[~np.isin(self.groups[train], self.groups[test])]
        return self._draw(clean if len(clean) else train, lots, _VALIDATION_SHARE)

    def split(self, name: str, description: str, train: Array, test: Array, validation: Array | None = None) -> Split:
        if validation is None or not len(validation):
            validation = self._hold_out_validation(name, train, test)
            train = np.setdiff1d(train, validation)
        if len(train) < 2 or not len(test):
            raise UserError(
                f"split {name} would have {len(train)} training and {len(test)} test faces; it needs more faces or "
                f"more subjects. The faces form {len(self.test_lots)} group(s) that share no subject and no photo."
            )
        return Split(name, description, train, validation, test)

    def _leave_out(self, name: str, description: str, test: Array) -> Split:
        return self.split(name, description, np.setdiff1d(self.keys, test), test)

    def holdout(self) -> list[Split]:
        lots = self.test_lots.copy()
        lots[self._earlier_groups("holdout", "test")] -= 1
        # Where a new face links two earlier sides, the test face gives way: older models have seen its group.
        for part in ("train", "validation"):
            lots[self._earlier_groups("holdout", part)] += 2
        return [self._leave_out("holdout", f"80/20, drawn {self.how}", self._draw(self.keys, lots, _TEST_SHARE))]

    def folds(self, count: int) -> list[Split]:
        fold_of = (self.test_lots * count).astype(int)
        for fold in range(count):
            fold_of[self._earlier_groups(f"fold{fold + 1}", "test")] = fold
        # Among very few groups, the lots can leave a fold empty.
        for fold in np.setdiff1d(np.arange(count), fold_of):
            fullest = np.flatnonzero(fold_of == np.bincount(fold_of).argmax())
            fold_of[fullest[self.test_lots[fullest].argmin()]] = fold
        tests = [self.keys[fold_of[self.groups] == fold] for fold in range(count)]
        return [
            self._leave_out(f"fold{number}", f"fold {number} of {count}, drawn {self.how}", test)
            for number, test in enumerate(tests, 1)
        ]

    def leave_one_person_out(self) -> list[Split]:
        if not all(face.subject for face in self.faces):
            raise UserError("leave-one-person-out needs a subject id for every face")
        tests = [self.keys[self.groups == group] for group in range(self.groups.max() + 1)]
        return [
            self._leave_out(f"person{number}", f"leaves out subject {self.faces[test[0]].subject}", test)
            for number, test in enumerate(tests, 1)
        ]

    def morph(self, lists: Sequence[Array]) -> list[Split]:
        how = "the given lists"
        if not lists:
            subset, how = regenerate_subsets(self.faces, self.groups, np.random.default_rng(self.seed))
            lists = [self.keys[subset == number] for number in range(3)]
        s1, s2, s3 = lists
        return [
            self.split("s1", f"S1 against S2+S3, {how}", s1, np.union1d(s2, s3)),
            self.split("s2", f"S2 against S1+S3, {how}", s2, np.union1d(s1, s3)),
        ]

    def from_source(self, name: str) -> list[Split]:
        """The parts or folds that the source itself assigns."""
        parts = np.array([face.part for face in self.faces])
        folds = sorted({str(part) for part in parts if part.startswith("fold")}, key=lambda part: int(part[4:]))
        if folds:
            return [self._leave_out(fold, f"{fold} as given", self.keys[parts == fold]) for fold in folds]
        train, validation, test = (self.keys[parts == part] for part in PARTS)
        if not len(train) or not len(test):
            needs = "imdb.mat and wiki.mat" if name == "imdb-wiki" else "lists, or a split column with train and test"
            raise UserError(f"protocol {name} needs {needs}")
        description = "train on IMDB, test on WIKI" if name == "imdb-wiki" else "the source's own split"
        return [self.split(name, description, train, test, validation)]

    def make_splits(self, protocol: str, lists: Sequence[Array] = ()) -> list[Split]:
        """`lists` are the user's: training and test keys, or MORPH II's S1, S2 and S3."""
        if protocol == "morph":
            return self.morph(lists)
        if lists:
            return [self.split("given", "the given lists", lists[0], lists[1])]
        if protocol == "holdout":
            return self.holdout()
        if protocol == "lopo":
            return self.leave_one_person_out()
        if protocol.endswith("fold"):
            return self.folds(int(protocol.removesuffix("fold")))
        return self.from_source(protocol)
