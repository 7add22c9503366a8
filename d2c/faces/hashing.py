"""A perceptual hash, by which a photo is known again after it has been renamed, re-saved or resized.

It has 16 bytes: the 13 lowest cosine frequencies of an 8x8 grey thumbnail, and the mean blue, green and red.
Aligned faces all look alike at that size, so the bytes keep the values and not just their signs.
"""

import cv2
import numpy as np

from python_layers.common import Array

HASH_BYTES = 16
SAME_PHOTO = 14  # the greatest distance between two hashes of one photo; docs/datasets.md has the error rates
HASHED_SIDE = 72  # photos are decoded for hashing at this reduced size, whatever the size of their faces
_SIDE = 8
_COMPARED_AT_ONCE = 128
_FREQUENCIES = [(u, v) for u in range(4) for v in range(4) if u + v > 0 and (u, v) not in ((3, 2), (3, 3))]
_WEIGHTS = np.array([1] * len(_FREQUENCIES) + [3] * 3, np.float32)  # a copy keeps its colours more exactly


def _projection() -> Array:
    """From the thumbnail's 192 values to the hash's 16. Finer patterns are fainter, so they are scaled up."""
    waves = np.cos(np.pi * np.arange(_SIDE)[:, None] * (np.arange(_SIDE) + 0.5) / _SIDE)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    grey = [0.114, 0.587, 0.299]
    patterns = [np.hypot(u, v) * np.kron(np.kron(waves[u], waves[v]), grey) for u, v in _FREQUENCIES]
    return np.vstack([*patterns, np.tile(np.eye(3), _SIDE**2) / _SIDE**2])


_PROJECTION = _projection()


def perceptual_hash(image: Array) -> bytes:
    values: Array = _PROJECTION @ cv2.resize(image, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).ravel()
    pattern = values[: len(_FREQUENCIES)]
    # Contrast is scaled away, but never up: a flat image would then be all noise.
    pattern *= 127 / max(float(pattern @ pattern) ** 0.5, 127)
    pattern += 128
    return bytes((values + 0.5).astype(np.uint8))


def as_array(hashes: bytes) -> Array:
    return np.frombuffer(hashes, np.uint8).reshape(-1, HASH_BYTES)


def _near_pairs(hashes: Array, others: Array) -> Array:
    """Rows (position in `hashes`, position in `others`) of all pairs that are one photo."""
    points, other_points = hashes * _WEIGHTS, others * _WEIGHTS
    # Hashes can be near only if their brightness is, so each is compared with a narrow band of the others.
    keys, other_keys = (array[:, -3:].sum(axis=1) / np.sqrt(3) for array in (points, other_points))
    order, other_order = np.argsort(keys), np.argsort(other_keys)
    other_points, other_keys = other_points[other_order], other_keys[other_order]
    other_norms = (other_points**2).sum(axis=1)
    pairs = [np.zeros((0, 2), int)]
    for start in range(0, len(order), _COMPARED_AT_ONCE):
        rows = order[start : start + _COMPARED_AT_ONCE]
        first, last = np.searchsorted(other_keys, [keys[rows[0]] - SAME_PHOTO - 1, keys[rows[-1]] + SAME_PHOTO + 1])
        # |a - b|^2 = |a|^2 - 2ab + |b|^2, in whole numbers that a float32 holds exactly.
        partial = other_norms[first:last] - 2 * points[rows] @ other_points[first:last].T
        is_near = partial <= SAME_PHOTO**2 - (points[rows] ** 2).sum(axis=1, keepdims=True)
        row, column = np.divmod(np.flatnonzero(is_near), max(1, last - first))
        pairs.append(np.column_stack([rows[row], other_order[first + column]]))
    return np.concatenate(pairs)


def _distinct(hashes: Array) -> tuple[Array, Array]:
    """The first position of each distinct hash, and each hash's place among those. n blanks would give n^2 pairs."""
    whole = np.ascontiguousarray(hashes).view(f"V{HASH_BYTES}").ravel()
    _, first, inverse = np.unique(whole, return_index=True, return_inverse=True)
    return first, inverse


def copy_pairs(hashes: Array) -> Array:
    """Rows (i, j) of positions, enough to link every hash with all the others of its photo."""
    first, inverse = _distinct(hashes)
    equal = np.column_stack([np.arange(len(hashes)), first[inverse]])
    return np.concatenate([equal, first[_near_pairs(hashes[first], hashes[first])]])


def find_copies(hashes: Array, among: Array) -> Array:
    """For each hash, the position in `among` of the nearest copy of its photo, or -1."""
    first = _distinct(among)[0]
    rows, columns = _near_pairs(hashes, among[first]).T
    distances = np.linalg.norm(hashes[rows] * _WEIGHTS - among[first[columns]] * _WEIGHTS, axis=1)
    nearest_first = np.argsort(distances, kind="stable")
    found, nearest = np.unique(rows[nearest_first], return_index=True)
    copies = np.full(len(hashes), -1)
    copies[found] = first[columns[nearest_first[nearest]]]
    return copies
