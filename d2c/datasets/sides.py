"""What decides a face's side: who or what it shows, and never its name, its framing or the rest of the set."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from d2c.datasets.table import PARTS, Dataset, Face
from d2c.faces.hashing import find_copies
from python_layers.common import Array

UNPLACED = -1


@dataclass(frozen=True, slots=True)
class Photo:
    """The file that a face was cut from."""

    digest: str  # of its bytes, so that every machine draws the same sides
    size: int


def group_names(faces: Sequence[Face], photos: Sequence[Photo], groups: Array) -> list[str]:
    """Each group's subject, or else its largest photo, which a smaller copy added later does not displace."""
    best: dict[int, tuple[bool, int, str]] = {}
    for face, photo, group in zip(faces, photos, groups.tolist(), strict=True):
        rank = (False, 0, face.subject.casefold()) if face.subject else (True, -photo.size, photo.digest)
        best[group] = min(best.get(group, rank), rank)
    return [best[group][-1] for group in range(len(best))]


def draw_lots(names: Sequence[str], seed: int) -> Array:
    """Two independent numbers from 0 to 1 for each name, which depend on nothing but it and the seed."""
    digests = (hashlib.blake2b(f"{seed} {name}".encode(errors="replace"), digest_size=8).digest() for name in names)
    lots: Array = np.frombuffer(b"".join(digests), "<u4").reshape(-1, 2).T / 2**32
    return lots


def earlier_sides(earlier: Dataset, faces: Sequence[Face], hashes: Array) -> dict[str, Array]:
    """By split, the part that each face had in the dataset that this one succeeds, as an index of PARTS or UNPLACED."""
    by_pixels = {face.digest: key for key, face in enumerate(earlier.faces)}
    copies = find_copies(hashes, earlier.hashes).tolist()
    old_keys = np.array([by_pixels.get(face.digest, copy) for face, copy in zip(faces, copies, strict=True)])
    sides = {}
    for name in earlier.metadata["splits"]:
        split, old_sides = earlier.split(name), np.full(len(earlier.faces), UNPLACED)
        for side, part in enumerate(PARTS):
            old_sides[getattr(split, part)] = side
        sides[name] = np.where(old_keys >= 0, old_sides[old_keys], UNPLACED)
    return sides
