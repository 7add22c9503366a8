"""The faces of the three sets, all framed as UTKFace's crops are, each with the side that it is on."""

import csv
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
from tqdm import tqdm

import d2c
from d2c.datasets.table import PARTS, Dataset
from d2c.faces.detect import find_faces
from d2c.faces.framing import Framing, cut_face
from d2c.faces.images import read_image
from d2c.files import write_file
from d2c.parallel import map_images

SIZE = 128  # of the stored faces
FAIRFACE_COUNT = 26_000


@dataclass(frozen=True)
class Row:
    path: Path
    source: str
    age: float | None  # None until the teacher has given one
    gender: str
    race: str
    split: str
    is_listed: bool = False  # in UTKFace's published lists for ages 21-60


def built(source: Path, out: Path, lists: tuple[Path, ...] = ()) -> Dataset:
    """The set as `d2c make-lmdb` splits it."""
    if (out / "dataset.json").exists():
        return Dataset(out)
    return d2c.build_dataset(source, out, profile="small", aligned=True, lists=lists)


def _rows(dataset: Dataset, root: Path, source: str) -> list[Row]:
    split = dataset.split()
    faces = [(dataset.faces[key], part) for part in PARTS for key in getattr(split, part)]
    return [Row(root / face.file, source, face.age, face.gender, face.race, part) for face, part in faces]


def utkface(root: Path, listed: Dataset, whole: Dataset) -> list[Row]:
    """A face of the published lists is on its side there, and any other on its side of the default holdout."""
    rows = {row.path: row for row in _rows(whole, root, "utkface")}
    rows |= {row.path: replace(row, is_listed=True) for row in _rows(listed, root, "utkface")}
    return [rows[path] for path in sorted(rows)]


def _cut_again(row: Row, folder: Path, framing: Framing, landmarks: Path) -> Row | None:
    """An empty file marks a photo in which no face was found."""
    path = folder / row.source / f"{row.path.stem}.png"
    if not path.exists():
        photo, content = read_image(row.path), b""
        if found := find_faces(photo, landmarks, retry=False):
            face = cut_face(photo, found[0], framing, landmarks)
            content = cv2.imencode(".png", face.transpose(1, 2, 0))[1].tobytes()
        write_file(path, content)
    return replace(row, path=path) if path.stat().st_size else None


def framed(rows: list[Row], folder: Path, framing: Framing, landmarks: Path) -> list[Row]:
    """The faces that `d2c predict` would find, cut as it would cut them."""
    cut = partial(_cut_again, folder=folder, framing=framing, landmarks=landmarks)
    found = tqdm(map_images(cut, rows, True, framing.size), f"framing {rows[0].source}", len(rows))
    return [row for row in found if row]


def wiki(root: Path, dataset: Dataset) -> list[Row]:
    return _rows(dataset, root, "wiki")


def fairface(labels: Path, root: Path) -> list[Row]:
    """The first of its training faces. Its ages are wide bins, and are not used."""
    with labels.open(encoding="utf-8-sig", newline="") as file:
        rows = list(islice(csv.DictReader(file), FAIRFACE_COUNT))
    return [Row(root / row["file"], "fairface", None, row["gender"].lower(), "", "train") for row in rows]
