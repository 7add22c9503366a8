"""The datasets of a study: built from the user's sources, or taken as they are."""

from collections import Counter
from pathlib import Path
from typing import Any

from d2c import stored
from d2c.datasets.build import BuildSettings, build_dataset, source_digest
from d2c.datasets.readers import read_source
from d2c.datasets.table import Dataset
from d2c.errors import UserError

# Each protocol's splits, and the share of the faces on a training side.
_FORESEEN = {"morph2": (["s1", "s2"], 0.19), "webface": ([f"fold{n}" for n in (1, 2, 3, 4)], 0.75)}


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
    split = dataset.split_metadata()
    kept = ("name", "kind", "synthetic", "profile", "count", "youngest", "oldest", "protocol", "splits", "fingerprint")
    return {name: dataset.metadata[name] for name in kept} | {
        "split_description": split["description"],
        "training_faces": split["counts"]["train"],
        "has_gender": any(face.gender for face in dataset.faces),
        "subsets": _subset_counts(dataset),
    }


def _protocol(role: str, own: str) -> str:
    if role == "morph2":
        return "morph"
    return "4fold" if role == "webface" and own != "given" else own


def foresee(role: str, source: Path, profile: str) -> dict[str, Any]:
    """Enough of `describe` for a dry run, from the labels alone."""
    labels = read_source(source)
    splits, training_share = _FORESEEN.get(role, ([labels.protocol], 0.8))
    return {
        "name": role,
        "profile": profile,
        "splits": splits,
        "training_faces": max(1, round(0.9 * training_share * len(labels.records))),
        "has_gender": True,
        "subsets": role == "morph2",
        "fingerprint": None,
    }


def _built_folder(out: Path, role: str) -> Path:
    return out / "data" / role


def _is_built_from(dataset: Dataset, source: Path) -> bool:
    labels, note = read_source(source), dataset.folder.with_suffix(".json")
    if digest := note.exists() and stored.read("source", note)["digest"]:
        return bool(digest == source_digest(labels))
    # With no digest of the source, its labels can still be held against the dataset's.
    known = {(record.file, record.age, record.gender) for record in labels.records}
    return all((face.file, face.age, face.gender) in known for face in dataset.faces)


def find_built(role: str, source: Path, out: Path, profile: str | None) -> Dataset | None:
    """`source` itself if it is a dataset, or what an earlier call built from it."""
    folder = source if (source / "dataset.json").exists() else _built_folder(out, role)
    if not (folder / "dataset.json").exists():
        return None
    dataset = Dataset(folder)
    if folder != source and not _is_built_from(dataset, source):
        raise UserError(
            f"the labels or photos of {source} have changed since {folder} was built. "
            "Use a new --out, or name that folder itself to go on with the old ones."
        )
    if profile and dataset.profile != profile:
        raise UserError(f"{folder} has the {dataset.profile} profile, not {profile}")
    return dataset


def build(role: str, source: Path, out: Path, profile: str, allow_missing: bool, landmarks: Path | None) -> Dataset:
    labels, folder = read_source(source), _built_folder(out, role)
    settings = BuildSettings(
        profile=profile,
        crop="box" if role == "imdb_wiki" else "aligned",
        protocol=_protocol(role, labels.protocol),
        allow_missing=allow_missing,
        landmarks=landmarks,
    )
    note = folder.with_suffix(".json")
    if note.exists():
        stored.read("source", note)  # refuses a file that is not ours
    stored.write("source", note, {"digest": source_digest(labels)})
    return build_dataset(source, folder, settings)
