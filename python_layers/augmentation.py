"""Random views of training faces."""

from typing import NamedTuple

import numpy as np

from python_layers.common import Array
from python_layers.preprocess import InputSpec, Views

_MOST_STRETCH = 0.05


class Augmentation(NamedTuple):
    """What is added to the paper's random crops and flips."""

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
        colour = _colour_jitter(random, count) if self.jitter else None
        erased = _patches(random, spec.crop, self.erase, count) if self.erase else None
        return Views(top, left, flip, colour, sizes, erased)


def _zoomed_sizes(random: np.random.RandomState, spec: InputSpec, zoom: float, count: int) -> Array:
    """Height and width differ a little. Neither falls below the crop, so no view needs padding."""
    sides = random.uniform(max(spec.crop, spec.size * (1 - zoom)), spec.size * (1 + zoom), (count, 1))
    stretched = sides * random.uniform(1 - _MOST_STRETCH, 1 + _MOST_STRETCH, (count, 2))
    sizes: Array = np.maximum(stretched.round().astype(int), spec.crop)
    return sizes


def _colour_jitter(random: np.random.RandomState, count: int) -> Array:
    """Random brightness and saturation; a fifth of the faces turn grey, as old photos are."""
    saturation = random.uniform(0.6, 1.3, (count, 1, 1)) * (random.rand(count, 1, 1) > 0.2)
    grey = np.tile([0.114, 0.587, 0.299], (3, 1))
    matrices: Array = random.uniform(0.75, 1.25, (count, 1, 1)) * (grey + saturation * (np.eye(3) - grey))
    return matrices.astype(np.float32)


def _patches(random: np.random.RandomState, side: int, share: float, count: int) -> Array:
    """Each is a fifth to a half of the side, or empty."""
    extents = side * random.uniform(0.2, 0.5, (count, 2)) * (random.rand(count, 1) < share)
    corners = random.rand(count, 2) * (side - extents)
    return np.hstack([corners, corners + extents]).astype(int)
