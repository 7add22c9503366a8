"""Which faces must stay together, and which test faces the training side has seen."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from d2c.datasets.table import Face
from python_layers.common import Array


def group_faces(faces: Sequence[Face]) -> Array:
    """A group number per face. Faces are linked by a shared subject or by identical pixels."""
    parent = list(range(len(faces)))

    def root(key: int) -> int:
        while parent[key] != key:
            parent[key] = key = parent[parent[key]]
        return key

    first: dict[tuple[str, str], int] = {}
    for key, face in enumerate(faces):
        for link in (("image", face.digest), ("subject", face.subject)):
            if link[1]:
                parent[root(key)] = root(first.setdefault(link, key))
    return np.unique([root(key) for key in range(len(faces))], return_inverse=True)[1]


def find_leaks(seen: Iterable[Face], test: Sequence[Face]) -> tuple[Array, Array]:
    """Per test face: whether `seen` has its pixels, and whether it has its subject."""
    digests, subjects = set(), set()
    for face in seen:
        digests.add(face.digest)
        subjects.add(face.subject)
    subjects.discard("")
    return (
        np.array([face.digest in digests for face in test], bool),
        np.array([face.subject in subjects for face in test], bool),
    )


def identical_groups(faces: Sequence[Face]) -> list[list[Face]]:
    by_digest = defaultdict(list)
    for face in faces:
        by_digest[face.digest].append(face)
    return [group for group in by_digest.values() if len(group) > 1]
