"""What a caffemodel knows of its own making: its metadata, and the faces that it and its ancestors have seen.

Both are blobs, so Caffe itself hands them on through -weights and -snapshot.
"""

import json
import zlib
from typing import Any, Dict, List, Optional

import numpy as np

from python_layers.common import FORMAT, Array, parse_stored
from python_layers.errors import UserError

Metadata = Dict[str, Any]

METADATA_SIZE = 8192
# A blob's shape is fixed, or Caffe would not load it. This one holds 210,000 faces, so IMDB fits.
SEEN_SIZE = 1_400_000
SEEN_FILE = "seen.bin"  # beside a split's key lists: a SEEN_FACE for each training face, then each validation face
SEEN_FACE = np.dtype([("hash", "u1", 16), ("subject", "<u4")])
_BYTES_PER_FLOAT = 3  # a float holds whole numbers up to 2^24


def encode_metadata(metadata: Metadata) -> Array:
    text = json.dumps(dict(metadata, format=FORMAT), separators=(",", ":")).encode()
    if len(text) > METADATA_SIZE:
        raise UserError("this model descends from more trainings than a caffemodel can record")
    return np.frombuffer(text.ljust(METADATA_SIZE), np.uint8).astype(np.float32)


def metadata_text(blob: Array) -> str:
    return blob.astype(np.uint8).tobytes().decode(errors="replace")


def trainings_of(metadata: Metadata) -> List[Metadata]:
    """Every training that shaped a model, its own last."""
    trainings = list(metadata.get("ancestors", []))
    if "dataset" in metadata:
        dataset, split = metadata["dataset"], metadata["split"]
        own = {name: dataset[name] for name in ("name", "kind", "fingerprint")}
        own.update(data=metadata["data"], landmark_points=dataset["framing"]["landmark_points"])
        own.update(split=split["name"], trained=split["counts"]["train"], hashed=split.get("hashed"))
        trainings.append(dict(own, seen=metadata.get("seen"), model_labelled=dataset.get("model_labelled", False)))
    return trainings


def seen_in(training: Metadata, blob: Optional[Array]) -> Optional[bytes]:
    """A training's SEEN_FACE records, or None if the model does not hold them."""
    if blob is None or not training["seen"]:
        return None
    start, length, checksum = training["seen"]
    numbers = blob[start : start + length // _BYTES_PER_FLOAT + 1].astype("<u4")
    faces = numbers.view(np.uint8).reshape(-1, 4)[:, :_BYTES_PER_FLOAT].tobytes()[:length]
    return faces if zlib.crc32(faces) == checksum else None


def record_seen(faces: List[Optional[bytes]], blob: Optional[Array]) -> List[Optional[List[int]]]:
    """Write each training's faces into `blob`, as far as they fit. Returns what `seen_in` needs to find them."""
    places: List[Optional[List[int]]] = []
    start = 0
    for records in faces:
        count = len(records or b"") // _BYTES_PER_FLOAT + 1
        if records is None or blob is None or start + count > len(blob):
            places.append(None)
            continue
        triples = np.frombuffer(records.ljust(count * _BYTES_PER_FLOAT, b"\0"), np.uint8).reshape(count, -1)
        blob[start : start + count] = np.dot(triples, [1, 2**8, 2**16])
        places.append([start, len(records), zlib.crc32(records)])
        start += count
    return places


def _same_faces(one: Metadata, other: Metadata) -> bool:
    return all(one[name] == other[name] for name in ("fingerprint", "split", "trained"))


def add_training(metadata: Metadata, faces: Optional[bytes], metadata_blob: Array, seen_blob: Optional[Array]) -> None:
    """Update both blobs, which hold whatever the starting weights brought, for the training that now begins."""
    parent = parse_stored(metadata_text(metadata_blob), "the starting model") if metadata_blob.any() else {}
    (own,) = trainings_of(metadata)
    ancestors = [training for training in trainings_of(parent) if not _same_faces(training, own)]
    places = record_seen([seen_in(training, seen_blob) for training in ancestors] + [faces], seen_blob)
    ancestors = [dict(training, seen=place) for training, place in zip(ancestors, places)]
    lineage = {"seen": places[-1], "ancestors": ancestors, "starts": parent.get("starts", [])}
    metadata_blob[...] = encode_metadata(dict(metadata, **lineage))
