"""Frames every record's face, in parallel, into an LMDB. A journal lets a killed build resume."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import lmdb
from tqdm import tqdm

from d2c import stored
from d2c.caffe.schema import Datum
from d2c.datasets.records import Record
from d2c.datasets.staging import start_afresh
from d2c.errors import UserError
from d2c.faces.detect import find_faces, has_rival
from d2c.faces.framing import Framing, cut_face, whole_image
from d2c.faces.hashing import HASHED_SIDE, perceptual_hash
from d2c.faces.images import ImageFile, UnusableImageError
from d2c.parallel import map_images
from python_layers.common import Array
from python_layers.face_store import record_key

JOURNAL = "journal"
_BYTES_PER_COMMIT = 32_000_000
_RECORDS_PER_COMMIT = 2048


class Packed(NamedTuple):
    """What packing learns of a face and its photo."""

    digest: str
    blue: float
    green: float
    red: float
    photo_digest: str
    photo_size: int
    photo_hash: str


Outcome = Packed | str  # or why the record was skipped
Stamp = tuple[int, int] | None  # a photo's size and time, if it exists


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


@dataclass(frozen=True)
class Cutter:
    root: Path
    framing: Framing
    landmarks: Path | None
    aligned: bool
    keep_faceless: bool

    def face(self, photo: Array) -> Array:
        if self.aligned:
            return whole_image(photo, self.framing.size)
        found = find_faces(photo, self.landmarks, retry=not self.keep_faceless)
        if not found and self.keep_faceless:
            return whole_image(photo, self.framing.size)
        if not found:
            raise UnusableImageError("no face found")
        if not self.keep_faceless and has_rival(found, self.landmarks):
            raise UnusableImageError("several faces of like size")
        return cut_face(photo, found[0], self.framing, self.landmarks)

    def __call__(self, labelled: tuple[str, int]) -> tuple[Outcome, bytes]:
        """From a file and its age to the face's Datum."""
        file, age = labelled
        try:
            image = ImageFile(os.path.join(self.root, file))
            face = self.face(image.pixels(self.framing.size if self.aligned else None))
            photo_hash = perceptual_hash(image.pixels(HASHED_SIDE)).hex()
        except UnusableImageError as reason:
            return str(reason), b""
        pixels, side = face.tobytes(), self.framing.size
        blue, green, red = (round(cv2.mean(plane)[0], 3) for plane in face)
        packed = Packed(_digest(pixels), blue, green, red, _digest(image.content), len(image.content), photo_hash)
        return packed, Datum(channels=3, height=side, width=side, data=pixels, label=age).SerializeToString()


def file_stamps(root: Path, records: list[Record]) -> list[Stamp]:
    stamps: list[Stamp] = []
    for record in records:
        try:
            status = os.stat(os.path.join(root, record.file))
            stamps.append((status.st_size, status.st_mtime_ns))
        except OSError, ValueError:
            stamps.append(None)
    return stamps


def _resume(folder: Path, plan: str) -> list[Outcome]:
    journal = folder / JOURNAL
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []  # the last may be cut short
    if lines[:1] != [plan]:
        start_afresh(folder)
        lines = [plan]
    journal.write_text("".join(f"{line}\n" for line in lines))
    outcomes = (outcome for line in lines[1:] for outcome in json.loads(line))
    return [outcome if isinstance(outcome, str) else Packed(*outcome) for outcome in outcomes]


def _commit(environment: Any, items: list[tuple[bytes, bytes]]) -> None:
    while True:
        try:
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(items)
            return
        except lmdb.MapFullError:
            environment.set_mapsize(2 * environment.info()["map_size"])


def pack_faces(folder: Path, cutter: Cutter, records: list[Record], stamps: list[Stamp]) -> list[Outcome]:
    """An outcome per record. The faces kept get the keys 0, 1, 2 and so on."""
    labelled = [(record.file, record.age) for record in records]
    # This changes whenever a half-finished build would no longer give the same faces.
    plan = _digest(json.dumps([stored.VERSIONS["dataset"], repr(cutter), labelled, stamps]).encode())
    outcomes = _resume(folder, plan)
    key = sum(not isinstance(outcome, str) for outcome in outcomes)
    per_commit = min(_BYTES_PER_COMMIT // (3 * cutter.framing.size**2), _RECORDS_PER_COMMIT)
    progress = tqdm(desc="faces", total=len(records), initial=len(outcomes), unit="img", disable=None)
    items: list[tuple[bytes, bytes]] = []
    journalled = len(outcomes)
    waiting = labelled[journalled:]
    try:
        # The build is the only writer, and some cluster file systems have no locks.
        with lmdb.open(str(folder / "lmdb"), map_size=2**26, lock=False) as environment, progress:
            for outcome, datum in map_images(cutter, waiting, not cutter.aligned, cutter.framing.size):
                outcomes.append(outcome)
                if datum:
                    items.append((record_key(key), datum))
                    key += 1
                if len(outcomes) - journalled == per_commit or len(outcomes) == len(records):
                    _commit(environment, items)
                    with (folder / JOURNAL).open("a") as journal:
                        journal.write(json.dumps(outcomes[journalled:]) + "\n")
                    items, journalled = [], len(outcomes)
                progress.update()
    except lmdb.Error as error:
        raise UserError(f"could not write {folder / 'lmdb'} ({error}). Mend that, and this command resumes.") from error
    (folder / "lmdb" / "lock.mdb").touch()
    return outcomes
