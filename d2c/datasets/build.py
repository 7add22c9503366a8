"""Source to dataset: labels, faces, LMDB, splits, pair lists and a report."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path

import numpy as np

from d2c import stored
from d2c.caffe.schema import BlobProto
from d2c.datasets.leaks import group_copies
from d2c.datasets.lists import write_split
from d2c.datasets.pack import JOURNAL, Cutter, Outcome, file_stamps, pack_faces
from d2c.datasets.pairs import falling_gaps, write_pairs
from d2c.datasets.protocols import Splitter, check_protocol
from d2c.datasets.readers import read_source
from d2c.datasets.readers.members import keep_listed
from d2c.datasets.records import LEFT_OUT, Source, TableOptions
from d2c.datasets.report import summary, write_report
from d2c.datasets.sides import Photo, earlier_sides
from d2c.datasets.staging import staged
from d2c.datasets.synthetic import write_synthetic_source
from d2c.datasets.table import HASHES, PARTS, Dataset, Face, Split, write_faces
from d2c.errors import UserError
from d2c.faces.framing import D2C_TEMPLATE, SIZES, Framing, measure_template
from d2c.faces.hashing import as_array
from d2c.faces.images import NOT_FOUND, read_image
from d2c.faces.landmarks import find_landmark_model, point_count
from d2c.files import write_csv, write_file
from python_layers.common import Array
from python_layers.face_store import label_checksum

Skipped = list[tuple[str, str]]  # file, reason


@dataclass(frozen=True)
class BuildSettings:
    kind: str | None = None
    profile: str = "paper"
    crop: str | None = None
    size: int | None = None  # of the stored faces, instead of the profile's
    protocol: str | None = None
    lists: Sequence[Path] = ()  # training and test, or MORPH II's S1, S2 and S3
    allow_missing: bool = False
    aligned: bool = False
    landmarks: Path | None = None
    table: TableOptions = field(default_factory=TableOptions)
    seed: int = 0
    synthetic: bool = False
    model_labelled: bool = False  # some training ages are a model's estimates
    replace: bool = False  # delete another dataset in the way, instead of moving it aside


class BuiltDataset(Dataset):
    summary: list[str]  # what the build found and did, in sentences


@dataclass
class _Faces:
    """What came of packing a source, by key."""

    faces: list[Face]
    photos: list[Photo]
    hashes: Array
    failed: Skipped


def _choose_protocol(source: Source, settings: BuildSettings) -> str:
    implied = {0: None, 2: "given", 3: "morph"}[len(settings.lists)]
    if implied and settings.protocol not in (None, implied):
        raise UserError(f"the lists fix the split, so --protocol {settings.protocol} cannot apply")
    protocol = settings.protocol or implied or source.protocol
    check_protocol(protocol)
    return protocol


def _refuse_mostly_unusable(source: Source, usable: int, failed: Skipped, allowed: bool) -> None:
    reasons = [(file, reason) for file, reason in source.skipped if reason not in LEFT_OUT] + failed
    if usable and (allowed or usable >= len(reasons)):
        return
    if not reasons:
        raise UserError(f"{source.root} has no labelled image")
    reason, count = Counter(reason for _, reason in reasons).most_common(1)[0]
    example = min(file for file, why in reasons if why == reason)
    advice = {
        NOT_FOUND: "Name the image folder with --images, or accept a partial download with --allow-missing.",
        "no face found": "If the faces are already cut out, pass --aligned.",
    }.get(reason, "--allow-missing accepts the rest.")
    raise UserError(
        f"only {usable} of {usable + len(reasons)} images in {source.root} are usable. "
        f"The main cause: {reason} ({count}, such as {example}). {advice}"
    )


def _choose_cutter(source: Source, settings: BuildSettings) -> Cutter:
    crop = settings.crop or ("box" if source.kind == "imdb-wiki" else "aligned")
    size, aligned = settings.size or SIZES[settings.profile, crop], source.aligned or settings.aligned
    landmarks = None
    if aligned:
        framing = Framing("aligned", size, source.template)
    elif crop == "box":
        framing = Framing("box", size)
    else:
        landmarks = find_landmark_model(settings.landmarks)
        framing = Framing("aligned", size, D2C_TEMPLATE, point_count(landmarks))
    return Cutter(source.root.absolute(), framing, landmarks, aligned, source.keep_faceless)


def _measured(cutter: Cutter, faces: list[Face], settings: BuildSettings) -> Framing:
    """Faces that came cut out need no landmarks to train on, but prediction must frame photos alike."""
    if not cutter.aligned or cutter.framing.template or settings.synthetic:
        return cutter.framing
    try:
        landmarks = find_landmark_model(settings.landmarks)
    except UserError:
        if settings.landmarks:
            raise
        return cutter.framing
    sample = (read_image(cutter.root / face.file) for face in faces[:100])
    return replace(cutter.framing, template=measure_template(sample, landmarks))


def _sort_out(source: Source, outcomes: list[Outcome]) -> _Faces:
    faces, photos, hashes, failed = [], [], [], []
    for record, packed in zip(source.records, outcomes, strict=True):
        if isinstance(packed, str):
            failed.append((record.file, packed))
            continue
        labels = (record.file, record.age, record.gender, record.subject, record.race, record.part)
        faces.append(Face(*labels, packed.digest, packed.blue, packed.green, packed.red))
        photos.append(Photo(packed.photo_digest, packed.photo_size))
        hashes.append(packed.photo_hash)
    return _Faces(faces, photos, as_array(bytes.fromhex("".join(hashes))), sorted(failed))


def _sides_to_keep(earlier: Dataset | None, packed: _Faces, protocol: str, seed: int) -> dict[str, Array]:
    """Another protocol or seed asks for a new draw, and a damaged dataset is built again for that reason."""
    if earlier is None or (earlier.metadata["protocol"], earlier.metadata["seed"]) != (protocol, seed):
        return {}
    try:
        return earlier_sides(earlier, packed.faces, packed.hashes)
    except UserError, OSError:
        return {}


def _overlap(split: Split, faces: list[Face], copies: Array) -> dict[str, int]:
    """How many test faces have their photo, and their subject, on the training side."""
    seen = np.concatenate([split.train, split.validation])
    subjects = {faces[key].subject for key in seen} - {""}
    return {
        "test_images_seen": int(np.isin(copies[split.test], copies[seen]).sum()),
        "test_subjects_seen": sum(faces[key].subject in subjects for key in split.test),
    }


def _write_splits(dataset: Dataset, splits: list[Split], copies: Array) -> None:
    for split in splits:
        write_split(dataset.split_folder(split.name), split, dataset, _overlap(split, dataset.faces, copies))
    keys, ages = splits[0].train, dataset.ages[splits[0].train]
    seed, size = dataset.metadata["seed"], dataset.metadata["framing"]["size"]
    write_pairs(dataset.split_folder() / "pairs", keys, ages, falling_gaps(ages), seed, dataset.fingerprint)
    # For nets that read the LMDB through Caffe's own Data layer.
    mean = np.repeat(np.array(dataset.split_metadata()["mean"], "<f4"), size * size)
    blob = BlobProto(num=1, channels=3, height=size, width=size, data=mean.tobytes())
    write_file(dataset.folder / "mean.binaryproto", blob.SerializeToString())


def _fingerprint(faces: list[Face], splits: list[Split]) -> str:
    labels = "\n".join(f"{face.digest},{face.age},{face.gender},{face.race},{face.subject}" for face in faces)
    digest = hashlib.sha256(labels.encode(errors="replace"))
    for split in splits:
        for part in PARTS:
            digest.update(f"{split.name}{part}".encode() + getattr(split, part).astype("<i8").tobytes())
    return digest.hexdigest()[:16]


def _name(source: Source, path: Path) -> str:
    if source.kind in ("table", "list", "folders"):
        return path.resolve().stem[:60]
    return source.name or source.kind


def source_digest(source: Source) -> str:
    """Changes when a label does, or when a photo comes, goes or changes its size. No photo is read."""
    sizes = [stamp[0] if stamp else -1 for stamp in file_stamps(source.root, source.records)]
    rows = zip(map(astuple, source.records), sizes, strict=True)
    return hashlib.sha256(ascii(sorted(rows)).encode()).hexdigest()[:16]


def build_dataset(path: Path, out: Path, settings: BuildSettings) -> BuiltDataset:
    source = read_source(path, settings.kind, settings.table)
    protocol = _choose_protocol(source, settings)
    lists = keep_listed(source, settings.lists, settings.table)
    # Caffe's own Data layer never shuffles, and most sources are in order of age or subject.
    source.records.sort(key=lambda record: hashlib.sha256(record.file.encode(errors="replace")).digest())
    # Absent files and foreign names are known at once; say so before hours of face detection.
    stamps = file_stamps(source.root, source.records)
    absent = [(record.file, NOT_FOUND) for record, stamp in zip(source.records, stamps, strict=True) if not stamp]
    _refuse_mostly_unusable(source, len(source.records) - len(absent), absent, settings.allow_missing)
    cutter = _choose_cutter(source, settings)

    with staged(out, settings.replace) as stage:
        folder = stage.building
        packed = _sort_out(source, pack_faces(folder, cutter, source.records, stamps))
        faces = packed.faces
        _refuse_mostly_unusable(source, len(faces), packed.failed, settings.allow_missing)
        copies = group_copies(packed.hashes)
        earlier = _sides_to_keep(stage.earlier, packed, protocol, settings.seed)
        keys = [np.flatnonzero([face.file in files for face in faces]) for files in lists]
        splits = Splitter(faces, packed.photos, copies, settings.seed, earlier).make_splits(protocol, keys)
        ages = [face.age for face in faces]
        metadata = {
            "name": "synthetic faces" if settings.synthetic else _name(source, path),
            "kind": source.kind,
            "synthetic": settings.synthetic,
            "profile": settings.profile,
            "framing": asdict(_measured(cutter, faces, settings)),
            "count": len(faces),
            "youngest": min(ages),
            "oldest": max(ages),
            "protocol": protocol,
            "seed": settings.seed,
            "default_split": splits[0].name,
            "splits": [split.name for split in splits],
            "cleaning": source.cleaning,
            "model_labelled": settings.model_labelled,
            "hashed": "photos",
            "label_checksum": label_checksum(ages, [face.gender for face in faces]),
            "fingerprint": _fingerprint(faces, splits),
        }
        skipped = source.skipped + packed.failed
        write_faces(folder, faces)
        write_file(folder / HASHES, packed.hashes.tobytes())
        write_csv(folder / "skipped.csv", ["file", "reason"], skipped)
        stored.write("dataset", folder / "dataset.json", metadata)
        dataset = BuiltDataset(folder)
        dataset.faces = faces
        _write_splits(dataset, splits, copies)
        dataset.summary = summary(dataset, source.notes, skipped, copies)
        write_report(dataset, dataset.summary, cutter, skipped, copies)
        (folder / JOURNAL).unlink()
    dataset.folder = out
    if stage.moved_aside:
        dataset.summary.append(
            f"{out} held another dataset, which is now in {stage.moved_aside}. Its runs find it there; "
            "delete it if you have none (--replace does)."
        )
    return dataset


def build_synthetic(folder: Path, count: int, profile: str = "small") -> Path:
    labels = write_synthetic_source(folder / "synthetic_faces", count)
    return build_dataset(labels, folder / "data", BuildSettings(profile=profile, aligned=True, synthetic=True)).folder
