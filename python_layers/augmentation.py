"""Random views of training faces. A new augmentation is a field of `Augmentation` and its code in this file."""

from typing import NamedTuple

import numpy as np

from python_layers.common import Array
from python_layers.preprocess import Effect, InputSpec, Views, resize_matrix

_MOST_STRETCH = 0.05
_MOST_GRAIN = 14  # a standard deviation, on 0..255
_GREY_WEIGHTS = (0.114, 0.587, 0.299)  # of blue, green and red


class Augmentation(NamedTuple):
    """What is added to the paper's random crops and flips. Each field is a switch or a share from 0 to 1."""

    jitter: bool = False  # of the colours
    zoom: float = 0  # the most by which a face grows or shrinks, as a share of its size
    erase: float = 0  # the share of faces that lose a patch
    blur: float = 0  # the share that lose detail, as small or soft photos do
    fade: float = 0  # the share that lose contrast and take on a tint, as old prints do
    grain: float = 0  # the share that get noise, which nets otherwise take for wrinkles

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
        if self.blur:
            effects.append(Effect(_blur, _blur_matrices(random, spec.crop, self.blur, count)))
        if self.fade:
            effects.append(Effect(_fade, _gains_and_offsets(random, self.fade, count)))
        if self.grain:
            effects.append(Effect(_add, _noise(random, spec.crop, self.grain, count)))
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


def _blur_matrices(random: np.random.RandomState, side: int, share: float, count: int) -> Array:
    """Per face, a matrix that shrinks a line of pixels to as little as a third and enlarges it again."""
    smaller = np.where(random.rand(count) < share, np.ceil(side * random.uniform(1 / 3, 1, count)), side).astype(int)
    return np.stack([resize_matrix(size, side) @ resize_matrix(side, size) for size in smaller.tolist()])


def _blur(images: Array, matrices: Array) -> Array:
    blurred: Array = matrices[:, None] @ images @ matrices[:, None].swapaxes(2, 3)
    return blurred


def _gains_and_offsets(random: np.random.RandomState, share: float, count: int) -> Array:
    """Per face and channel. Faded black is grey, and each channel fades a little differently."""
    gains = random.uniform(0.55, 1.1, (count, 1)) * random.uniform(0.9, 1.1, (count, 3))
    offsets = (1 - gains) * random.uniform(60, 200, (count, 1)) + random.uniform(-12, 12, (count, 3))
    is_faded = random.rand(count, 1) < share
    return np.stack([np.where(is_faded, gains, 1), offsets * is_faded], 1).astype(np.float32)


def _fade(images: Array, gains_and_offsets: Array) -> Array:
    faded: Array = images * gains_and_offsets[:, 0, :, None, None] + gains_and_offsets[:, 1, :, None, None]
    return faded


def _noise(random: np.random.RandomState, side: int, share: float, count: int) -> Array:
    """Grey grain, in specks of one to two pixels."""
    noise = np.zeros((count, 1, side, side), np.float32)
    for face in np.flatnonzero(random.rand(count) < share):
        specks = int(np.ceil(side * random.uniform(0.5, 1)))
        enlarge = resize_matrix(specks, side)
        noise[face] = enlarge @ random.normal(0, random.uniform(0, _MOST_GRAIN), (specks, specks)) @ enlarge.T
    return noise


def _add(images: Array, noise: Array) -> Array:
    noisy: Array = images + noise
    return noisy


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
