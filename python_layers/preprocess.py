"""Stored faces to network input. Training, evaluation and prediction all come through here."""

import math
from functools import lru_cache
from typing import Callable, NamedTuple, Optional, Sequence

import numpy as np

from python_layers.common import Array


class InputSpec(NamedTuple):
    """What a trunk expects: faces resized to `size`, cut to `crop`, then normalised."""

    size: int
    crop: int
    standardise: bool = False  # each image to mean 0 and variance 1, instead of `mean` and `std`
    mean: Optional[Sequence[float]] = None  # BGR; None until the training split's is filled in
    std: Optional[Sequence[float]] = None
    flip_average: bool = False  # predictions average a face and its mirror image


class Effect(NamedTuple):
    """A change to a batch of (3, crop, crop) images. `apply` must work on numpy arrays and on PyTorch tensors."""

    apply: Callable[[Array, Array], Array]  # from the images and `values` to new images
    values: Array  # a row per face
    after_normalising: bool = False


class Views(NamedTuple):
    """How each face of a batch is seen."""

    top: Array
    left: Array
    flip: Array
    sizes: Optional[Array] = None  # a height and a width per face, to resize it to instead of the spec's size
    effects: Sequence[Effect] = ()

    def resized_to(self, spec: InputSpec) -> Array:
        return np.full((len(self.top), 2), spec.size) if self.sizes is None else self.sizes


def centre_views(spec: InputSpec, count: int) -> Views:
    offset = np.full(count, (spec.size - spec.crop) // 2)
    return Views(offset, offset, np.zeros(count, bool))


@lru_cache(maxsize=None)
def resize_matrix(source: int, target: int) -> Array:
    """Bilinear weights, widened when shrinking so that fine detail does not alias."""
    scale = source / target
    centres = (np.arange(target) + 0.5) * scale - 0.5
    weights = np.maximum(0, 1 - np.abs(np.arange(source) - centres[:, None]) / max(scale, 1))
    matrix: Array = weights / weights.sum(axis=1, keepdims=True)
    return matrix.astype(np.float32)


def _mirrored(face: Array) -> Array:
    """Reversing words and their byte order is several times quicker than reversing single bytes."""
    word = f"u{math.gcd(face.shape[2], 8)}"
    return np.ascontiguousarray(face).view(f">{word}")[:, :, ::-1].astype(f"<{word}", order="C").view(np.uint8)


def _apply_effects(image: Array, index: int, views: Views, after_normalising: bool) -> None:
    for effect in views.effects:
        if effect.after_normalising == after_normalising:
            image[...] = effect.apply(image[None], effect.values[index : index + 1])[0]


def fill_batch(out: Array, faces: Sequence[Array], spec: InputSpec, views: Views) -> None:
    """Write (3, S, S) uint8 faces into `out`, one at a time so that each stays in the cache."""
    mean = np.array(spec.mean or (0, 0, 0), np.float32).reshape(3, 1, 1)
    for index, (face, image, (height, width)) in enumerate(zip(faces, out, views.resized_to(spec).tolist())):
        rows = slice(views.top[index], views.top[index] + spec.crop)
        left = views.left[index]
        if views.flip[index]:
            face, left = _mirrored(face), width - spec.crop - left
        columns = slice(left, left + spec.crop)
        if face.shape[1:] == (height, width):
            crop = face[:, rows, columns]
        else:
            down, across = resize_matrix(face.shape[1], height), resize_matrix(face.shape[2], width)
            crop = down[rows] @ face.astype(np.float32) @ across[columns].T
        image[...] = crop
        _apply_effects(image, index, views, after_normalising=False)
        if spec.standardise:
            image -= image.mean()
            image /= max(float(image.std()), 1e-3)
        else:
            image -= mean
            if spec.std is not None:
                image /= np.array(spec.std, np.float32).reshape(3, 1, 1)
        _apply_effects(image, index, views, after_normalising=True)
