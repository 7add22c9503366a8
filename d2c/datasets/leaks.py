"""Which faces must stay together, and which test faces the training side has seen."""

import zlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from d2c.datasets.table import Dataset, Face
from d2c.faces.hashing import copy_pairs
from python_layers.common import Array
from python_layers.lineage import SEEN_FACE


def _components(count: int, pairs: Array) -> Array:
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    graph = coo_matrix((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    labels: Array = connected_components(graph, directed=False)[1]
    return labels


def _equal_pairs(values: Sequence[str]) -> Array:
    """Links each position to the first with its value. Blanks link nothing."""
    first: dict[str, int] = {}
    pairs = [(key, first.setdefault(value, key)) for key, value in enumerate(values) if value]
    return np.array(pairs, int).reshape(-1, 2)


def group_copies(hashes: Array) -> Array:
    """A number for each face, shared by the copies of one photo."""
    return _components(len(hashes), copy_pairs(hashes))


def group_faces(faces: Sequence[Face], copies: Array) -> Array:
    """A number for each face, shared by all that a subject, a photo or identical pixels link."""
    links = ([face.subject for face in faces], [face.digest for face in faces], list(map(str, copies.tolist())))
    return _components(len(faces), np.concatenate([_equal_pairs(values) for values in links]))


def copied_photos(faces: Sequence[Face], copies: Array) -> list[list[Face]]:
    """The faces of each photo that is there more than once."""
    groups = defaultdict(list)
    for key in np.flatnonzero(np.bincount(copies)[copies] > 1).tolist():
        groups[copies[key]].append(faces[key])
    return list(groups.values())


def subject_codes(faces: Sequence[Face]) -> Array:
    """Subject ids as numbers, so that a model holds no names. No subject is 0."""
    return np.array([zlib.crc32(face.subject.casefold().encode(errors="replace")) for face in faces], np.uint32)


def seen_records(dataset: Dataset, train: Array, validation: Array) -> Array:
    """What a model keeps of the faces that it was trained and chosen on."""
    keys = np.concatenate([train, validation])
    records = np.zeros(len(keys), SEEN_FACE)
    records["hash"], records["subject"] = dataset.hashes[keys], subject_codes([dataset.faces[key] for key in keys])
    return records
