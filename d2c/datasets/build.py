"""Source to dataset: labels, faces, LMDB, splits, pair lists and a report."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from d2c.caffe.schema import BlobProto
from d2c.datasets.lists import describe_split, write_split
from d2c.datasets.pack import JOURNAL, Cutter, pack_faces
from d2c.datasets.pairs import falling_gaps, write_pairs
from d2c.datasets.protocols import check_protocol, make_splits
from d2c.datasets.readers import read_source
from d2c.datasets.readers.locate import Locator
from d2c.datasets.readers.tables import list_lines
from d2c.datasets.records import Source, TableOptions
from d2c.datasets.report import write_report
from d2c.datasets.staging import staged
from d2c.datasets.synthetic import write_synthetic_source
from d2c.datasets.table import PARTS, Dataset, Face, Split, write_faces
from d2c.errors import UserError
from d2c.faces.framing import D2C_TEMPLATE, SIZES, Framing, measure_template
from d2c.faces.images import read_image
from d2c.faces.landmarks import find_landmark_model, point_count
from d2c.files import write_csv, write_file, write_stored

NOT_LISTED = "in none of the given lists"
_NOT_FOUND = "file not found"


@dataclass(frozen=True)
class BuildSettings:
    kind: str | None = None
    profile: str = "paper"
    crop: str | None = None
    protocol: str | None = None
    lists: Sequence[Path] = ()  # training and test, or MORPH II's S1, S2 and S3
    allow_missing: bool = False
    aligned: bool = False
    landmarks: Path | None = None
    table: TableOptions = field(default_factory=TableOptions)
    seed: int = 0
    synthetic: bool = False


def _choose_protocol(source: Source, settings: BuildSettings) -> str:
    implied = {0: None, 2: "given", 3: "morph"}[len(settings.lists)]
    if implied and settings.protocol not in (None, implied):
        raise UserError(f"the lists fix the split, so --protocol {settings.protocol} cannot apply")
    protocol = settings.protocol or implied or source.protocol
    check_protocol(protocol)
    return protocol


def _keep_listed(source: Source, paths: Sequence[Path]) -> list[set[str]]:
    """The files of each list. The source keeps only these, and lists the others as skipped."""
    known = {record.file for record in source.records}
    locator = Locator(source.root, known)
    lists = [{locator.locate(file) for _, file, _ in list_lines(path)} for path in paths]
    for path, files in zip(paths, lists, strict=True):
        if len(files & known) <= len(files) / 2:
            example = f", such as {min(files - known)}" if files else ""
            raise UserError(f"{path}: the source lacks {len(files - known)} of its {len(files)} images{example}")
    listed = set().union(*lists)
    source.skipped += [(file, "listed, but not in the source") for file in sorted(listed - known)]
    source.skipped += [(record.file, NOT_LISTED) for record in source.records if record.file not in listed]
    source.records = [record for record in source.records if record.file in listed]
    return lists


def _refuse_mostly_unusable(source: Source, usable: int, reasons: list[tuple[str, str]], allowed: bool) -> None:
    if usable and (allowed or usable >= len(reasons)):
        return
    if not reasons:
        raise UserError(f"{source.root} has no labelled image")
    reason, count = Counter(reason for _, reason in reasons).most_common(1)[0]
    example = next(file for file, why in reasons if why == reason)
    advice = {
        _NOT_FOUND: "Name the image folder with --images, or accept a partial download with --allow-missing.",
        "no face found": "If the faces are already cut out, pass --aligned.",
    }.get(reason, "--allow-missing accepts the rest.")
    raise UserError(
        f"only {usable} of {usable + len(reasons)} images in {source.root} are usable. "
        f"The main cause: {reason} ({count}, such as {example}). {advice}"
    )


def _choose_cutter(source: Source, settings: BuildSettings) -> Cutter:
    crop = settings.crop or ("box" if source.kind == "imdb-wiki" else "aligned")
    size, aligned = SIZES[settings.profile, crop], source.aligned or settings.aligned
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
    sample = (read_image(cutter.root / face.file) for face in faces[:: len(faces) // 100 + 1])
    return replace(cutter.framing, template=measure_template(sample, landmarks))


def _write_splits(folder: Path, faces: list[Face], splits: list[Split], fingerprint: str, size: int, seed: int) -> None:
    descriptions = [describe_split(split, faces, fingerprint) for split in splits]
    for split, description in zip(splits, descriptions, strict=True):
        write_split(folder / "splits" / split.name, split, description)
    default = splits[0]
    ages = np.array([faces[key].age for key in default.train])
    write_pairs(folder / "splits" / default.name / "pairs", default.train, ages, falling_gaps(ages), seed, fingerprint)
    # For nets that read the LMDB through Caffe's own Data layer.
    mean = np.repeat(np.array(descriptions[0]["mean"], "<f4"), size * size)
    blob = BlobProto(num=1, channels=3, height=size, width=size, data=mean.tobytes())
    write_file(folder / "mean.binaryproto", blob.SerializeToString())


def _fingerprint(faces: list[Face], splits: list[Split]) -> str:
    digest = hashlib.sha256("".join(f"{face.digest}{face.age}{face.gender}" for face in faces).encode())
    for split in splits:
        for part in PARTS:
            digest.update(f"{split.name}{part}".encode() + getattr(split, part).astype("<i8").tobytes())
    return digest.hexdigest()[:16]


def build_dataset(path: Path, out: Path, settings: BuildSettings) -> Dataset:
    source = read_source(path, settings.kind, settings.table)
    protocol = _choose_protocol(source, settings)
    lists = _keep_listed(source, settings.lists) if settings.lists else []
    # Absent files and foreign names are known at once; say so before hours of face detection.
    problems = [(file, reason) for file, reason in source.skipped if reason not in (NOT_LISTED, "no label")]
    absent = [(r.file, _NOT_FOUND) for r in source.records if not os.path.exists(os.path.join(source.root, r.file))]
    _refuse_mostly_unusable(source, len(source.records) - len(absent), problems + absent, settings.allow_missing)
    cutter = _choose_cutter(source, settings)

    with staged(out) as folder:
        faces, failed = [], []
        for record, outcome in zip(source.records, pack_faces(folder, cutter, source.records), strict=True):
            if isinstance(outcome, str):
                failed.append((record.file, outcome))
            else:
                faces.append(
                    Face(
                        record.file,
                        record.age,
                        record.gender,
                        record.subject,
                        record.race,
                        record.part,
                        *outcome,
                    )
                )
        _refuse_mostly_unusable(source, len(faces), problems + failed, settings.allow_missing)
        keys = [np.array([key for key, face in enumerate(faces) if face.file in files], int) for files in lists]
        splits = make_splits(faces, protocol, keys, settings.seed)
        fingerprint = _fingerprint(faces, splits)
        skipped = source.skipped + failed
        write_faces(folder, faces)
        write_csv(folder / "skipped.csv", ["file", "reason"], skipped)
        _write_splits(folder, faces, splits, fingerprint, cutter.framing.size, settings.seed)
        description = {
            "name": "synthetic faces" if settings.synthetic else _name(source, path),
            "kind": source.kind,
            "synthetic": settings.synthetic,
            "profile": settings.profile,
            "framing": asdict(_measured(cutter, faces, settings)),
            "count": len(faces),
            "youngest": min(face.age for face in faces),
            "oldest": max(face.age for face in faces),
            "protocol": protocol,
            "default_split": splits[0].name,
            "splits": [split.name for split in splits],
            "cleaning": source.cleaning,
            "fingerprint": fingerprint,
        }
        write_stored(folder / "dataset.json", description)
        built = Dataset(folder)
        built.faces = faces
        write_report(built, cutter, skipped)
        (folder / JOURNAL).unlink()
    dataset = Dataset(out)
    dataset.faces = faces
    return dataset


def _name(source: Source, path: Path) -> str:
    return path.resolve().stem[:60] if source.kind in ("table", "list", "folders") else source.kind


def build_synthetic(folder: Path, count: int, profile: str = "small") -> Path:
    labels = write_synthetic_source(folder / "synthetic_faces", count)
    return build_dataset(labels, folder / "data", BuildSettings(profile=profile, aligned=True, synthetic=True)).folder
