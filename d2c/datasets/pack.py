"""Frames every record's face, in parallel, into an LMDB. A journal lets a killed build resume."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import lmdb
from tqdm import tqdm

from d2c.caffe.schema import Datum
from d2c.datasets.records import Record
from d2c.datasets.staging import start_afresh
from d2c.errors import UserError
from d2c.faces.detect import RIVAL_WIDTH, find_faces
from d2c.faces.framing import Framing, cut_face, whole_image
from d2c.faces.images import UnusableImageError, read_image
from d2c.machine import keep_freed_memory
from d2c.parallel import map_images
from python_layers.common import Array
from python_layers.face_store import record_key

JOURNAL = "journal"
_BYTES_PER_COMMIT = 32_000_000
_RECORDS_PER_COMMIT = 2048
Outcome = str | list[Any]  # why a record was skipped, or its digest and mean blue, green and red


@dataclass(frozen=True)
class Cutter:
    root: Path
    framing: Framing
    landmarks: Path | None
    aligned: bool
    keep_faceless: bool

    def face(self, file: str) -> Array:
        photo = read_image(os.path.join(self.root, file))
        if self.aligned:
            return whole_image(photo, self.framing.size)
        found = find_faces(photo, retry=not self.keep_faceless)
        if not found and self.keep_faceless:
            return whole_image(photo, self.framing.size)
        if not found:
            raise UnusableImageError("no face found")
        if len(found) > 1 and found[1].width >= RIVAL_WIDTH * found[0].width and not self.keep_faceless:
            raise UnusableImageError("several faces of like size")
        return cut_face(photo, found[0], self.framing, self.landmarks)

    def __call__(self, record: Record) -> tuple[Outcome, bytes]:
        try:
            face = self.face(record.file)
        except UnusableImageError as reason:
            return str(reason), b""
        pixels, side = face.tobytes(), self.framing.size
        outcome = [hashlib.sha256(pixels).hexdigest()[:20], *(round(cv2.mean(plane)[0], 3) for plane in face)]
        return outcome, Datum(channels=3, height=side, width=side, data=pixels, label=record.age).SerializeToString()


def _plan(cutter: Cutter, records: list[Record]) -> str:
    """Changes whenever a half-finished build would no longer give the same faces."""
    digest = hashlib.sha256(repr(cutter).encode(errors="replace"))
    for record in records:
        try:
            status = os.stat(os.path.join(cutter.root, record.file))
            stamp = (status.st_size, status.st_mtime_ns)
        except (OSError, ValueError):
            stamp = (0, 0)
        digest.update(repr((record.file, record.age, stamp)).encode())
    return digest.hexdigest()


def _resume(folder: Path, plan: str) -> list[Outcome]:
    journal = folder / JOURNAL
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []  # the last may be cut short
    if lines[:1] != [plan]:
        start_afresh(folder)
        lines = [plan]
    journal.write_text("".join(f"{line}\n" for line in lines))
    return [outcome for line in lines[1:] for outcome in json.loads(line)]


def _commit(environment: Any, items: list[tuple[bytes, bytes]]) -> None:
    while True:
        try:
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(items)
            return
        except lmdb.MapFullError:
            environment.set_mapsize(2 * environment.info()["map_size"])


def pack_faces(folder: Path, cutter: Cutter, records: list[Record]) -> list[Outcome]:
    """An outcome per record. The faces kept get the keys 0, 1, 2 and so on."""
    keep_freed_memory()
    outcomes = _resume(folder, _plan(cutter, records))
    key = sum(not isinstance(outcome, str) for outcome in outcomes)
    per_commit = min(_BYTES_PER_COMMIT // (3 * cutter.framing.size**2), _RECORDS_PER_COMMIT)
    progress = tqdm(desc="faces", total=len(records), initial=len(outcomes), unit="img", disable=None)
    items: list[tuple[bytes, bytes]] = []
    journalled = len(outcomes)
    try:
        with lmdb.open(str(folder / "lmdb"), map_size=2**26) as environment, progress:
            for outcome, datum in map_images(cutter, records[len(outcomes) :], not cutter.aligned, cutter.framing.size):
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
        raise UserError(f"could not write {folder / 'lmdb'} ({error}). Free some space and run this again.") from error
    return outcomes
