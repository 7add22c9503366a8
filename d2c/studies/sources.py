"""The datasets of a study: built from the user's sources, or taken as they are."""

import hashlib
from collections import Counter
from pathlib import Path
from typing import Any

from d2c.datasets.build import BuildSettings, build_dataset
from d2c.datasets.readers import read_source
from d2c.datasets.table import Dataset
from d2c.errors import UserError
from d2c.files import write_stored
from python_layers.common import read_stored


def _subset_counts(dataset: Dataset) -> dict[str, dict[str, int]] | None:
    """D2C's Table 1."""
    if dataset.metadata["protocol"] != "morph":
        return None
    first, second = (dataset.split(name) for name in ("s1", "s2"))
    subsets = {"S1": {*first.train, *first.validation}, "S2": {*second.train, *second.validation}}
    subsets["S3"] = set(first.test) & set(second.test)
    table: dict[str, dict[str, int]] = {}
    for name, keys in subsets.items():
        faces = (dataset.faces[key] for key in keys)
        races = {"black": "Black", "white": "White", "": "Unknown"}
        for cell, count in Counter(f"{races.get(face.race, 'Other')} {face.gender}" for face in faces).items():
            table.setdefault(cell, dict.fromkeys(subsets, 0))[name] = count
    return dict(sorted(table.items()))


def describe(dataset: Dataset) -> dict[str, Any]:
    split = read_stored(dataset.split_folder(), "split.json")
    kept = ("name", "kind", "synthetic", "profile", "count", "youngest", "oldest", "protocol", "splits", "fingerprint")
    return {name: dataset.metadata[name] for name in kept} | {
        "split_description": split["description"],
        "training_faces": split["counts"]["train"],
        "has_gender": any(face.gender for face in dataset.faces),
        "subsets": _subset_counts(dataset),
    }


def _protocol(role: str, own: str) -> str:
    return {"morph2": "morph", "webface": "given" if own == "given" else "4fold"}.get(role, own)


def foresee(role: str, source: Path, profile: str) -> dict[str, Any]:
    """Enough of `describe` for a dry run, from the labels alone."""
    labels = read_source(source)
    splits, share = {"morph2": (["s1", "s2"], 0.19), "webface": ([f"fold{n}" for n in (1, 2, 3, 4)], 0.75)}.get(
        role, ([labels.protocol], 0.8)
    )
    faces = max(1, round(0.9 * share * len(labels.records)))
    return {
        "name": role,
        "profile": profile,
        "splits": splits,
        "training_faces": faces,
        "has_gender": True,
        "fingerprint": None,
    }


def find_built(role: str, source: Path, out: Path, profile: str | None) -> Dataset | None:
    """`source` itself if it is a dataset, or what an earlier call built from it."""
    folder = source if (source / "dataset.json").exists() else out / "data" / role
    if not (folder / "dataset.json").exists():
        return None
    note = folder.with_suffix(".json")
    if folder != source and note.exists() and read_stored(note)["source"] != _identity(source):
        raise UserError(
            f"{folder} was built from another source than {source}. Name that folder itself, or use a new --out."
        )
    dataset = Dataset(folder)
    if profile and dataset.profile != profile:
        raise UserError(f"{folder} has the {dataset.profile} profile, not {profile}")
    return dataset


def _identity(source: Path) -> str:
    return hashlib.sha256(bytes(source.resolve())).hexdigest()[:16]


def build(role: str, source: Path, out: Path, profile: str, allow_missing: bool, landmarks: Path | None) -> Dataset:
    protocol = _protocol(role, read_source(source).protocol)
    crop = "box" if role == "imdb_wiki" else "aligned"
    settings = BuildSettings(
        profile=profile, crop=crop, protocol=protocol, allow_missing=allow_missing, landmarks=landmarks
    )
    write_stored(out / "data" / f"{role}.json", {"source": _identity(source)})
    return build_dataset(source, out / "data" / role, settings)
