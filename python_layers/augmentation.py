"""Random views of training faces. A new augmentation is a field of `Augmentation` and its code in this file."""

from typing import NamedTuple

import numpy as np

from python_layers.common import Array
from python_layers.preprocess import Effect, InputSpec, Views

_MOST_STRETCH = 0.05
_GREY_WEIGHTS = (0.114, 0.587, 0.299)  # of blue, green and red


class Augmentation(NamedTuple):
    """What is added to the paper's random crops and flips. Each field is a switch or a share from 0 to 1."""

    jitter: bool = False  # of the colours
    zoom: float = 0  # the most by which a face grows or shrinks, as a share of its size
    erase: float = 0  # the share of faces that lose a patch

    def draw(self, random: np.random.RandomState, spec: InputSpec, count: int) -> Views:
        if self.zoom:
            sizes = _zoomed_sizes(random, spec, self.zoom, count)
            top, left = (random.rand(count, 2) * (sizes - spec.crop + 1)).astype(int).T
        else:
            sizes = None
            top, left = random.randint(spec.size - spec.crop + 1, size=(2, count))
        flip = random.rand(count) < 0.5
        effects = []
        if self.jitter:
            effects.append(Effect(_mix_colours, _colour_matrices(random, count)))
        if self.erase:
            effects.append(Effect(_erase, _patches(random, spec.crop, self.erase, count), after_normalising=True))
        return Views(top, left, flip, sizes, effects)


def _zoomed_sizes(random: np.random.RandomState, spec: InputSpec, zoom: float, count: int) -> Array:
    """Height and width differ a little. Neither falls below the crop, so no view needs padding."""
    sides = random.uniform(max(spec.crop, spec.size * (1 - zoom)), spec.size * (1 + zoom), (count, 1))
    stretched = sides * random.uniform(1 - _MOST_STRETCH, 1 + _MOST_STRETCH, (count, 2))
    sizes: Array = np.maximum(stretched.round().astype(int), spec.crop)
    return sizes


def _colour_matrices(random: np.random.RandomState, count: int) -> Array:
    """Random brightness and saturation; a fifth of the faces turn grey, as old photos are."""
    saturation = random.uniform(0.6, 1.3, (count, 1, 1)) * (random.rand(count, 1, 1) > 0.2)
    grey = np.tile(_GREY_WEIGHTS, (3, 1))
    matrices: Array = random.uniform(0.75, 1.25, (count, 1, 1)) * (grey + saturation * (np.eye(3) - grey))
    return matrices.astype(np.float32)


def _mix_colours(images: Array, matrices: Array) -> Array:
    mixed: Array = matrices @ images.reshape(len(images), 3, -1)
    return mixed.reshape(images.shape)


def _patches(random: np.random.RandomState, side: int, share: float, count: int) -> Array:
    """Per face, which rows and which columns its patch spans: a fifth to a half of the side, or none."""
    extents = side * random.uniform(0.2, 0.5, (count, 2, 1)) * (random.rand(count, 1, 1) < share)
    corners = random.rand(count, 2, 1) * (side - extents)
    lines = np.arange(side)
    spans: Array = (corners.astype(int) <= lines) & (lines < (corners + extents).astype(int))
    return spans


def _erase(images: Array, spans: Array) -> Array:
    inside = spans[:, None, 0, :, None] & spans[:, None, 1, None, :]
    erased: Array = images * ~inside
    return erased
