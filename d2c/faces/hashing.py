"""A perceptual hash, by which a photo is known again after it has been renamed, re-saved or resized.

It has 16 bytes: the 13 lowest cosine frequencies of an 8x8 grey thumbnail, and the mean blue, green and red.
Aligned faces all look alike at that size, so the bytes keep the values and not just their signs.
"""

import cv2
import numpy as np

from python_layers.common import Array

HASH_BYTES = 16
SAME_PHOTO = 14  # the greatest distance between two hashes of one photo; docs/datasets.md has the error rates
_SIDE = 8
_FREQUENCIES = [(u, v) for u in range(4) for v in range(4) if u + v > 0 and (u, v) not in ((3, 2), (3, 3))]
_WEIGHTS = np.array([1] * len(_FREQUENCIES) + [3] * 3, np.float64)  # a copy keeps its colours more exactly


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


def copy_pairs(hashes: Array) -> Array:
    """Rows (i, j) of positions, enough to link every hash with all the others of its photo."""
    from scipy.spatial import KDTree

    # Equal hashes are searched once, or n blank photos would give n^2 pairs.
    _, first, inverse = np.unique(hashes.view(f"V{HASH_BYTES}").ravel(), return_index=True, return_inverse=True)
    near = KDTree(hashes[first] * _WEIGHTS, balanced_tree=False).query_pairs(SAME_PHOTO, output_type="ndarray")
    return np.concatenate([np.column_stack([np.arange(len(hashes)), first[inverse]]), first[near]])


def find_copies(hashes: Array, among: Array) -> Array:
    """For each hash, the position in `among` of the same photo, or -1."""
    from scipy.spatial import KDTree

    tree = KDTree(among * _WEIGHTS, balanced_tree=False)
    distances, positions = tree.query(hashes * _WEIGHTS, distance_upper_bound=SAME_PHOTO + 1e-6)
    return np.where(np.isfinite(distances), positions, -1)
