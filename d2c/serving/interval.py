"""The age interval: split conformal prediction, wider at the ages where the model errs more."""

import math
from dataclasses import dataclass

import numpy as np

from d2c.datasets.records import OLDEST
from python_layers.common import Array

COVERAGE = 0.9
_FACES_PER_BAND = 250
_MOST_BANDS = 6


@dataclass(frozen=True)
class Interval:
    """Half-widths at some predicted ages; linear between them."""

    ages: list[float]
    half_widths: list[float]

    def bounds(self, predicted: Array) -> tuple[Array, Array]:
        half = np.interp(predicted, self.ages, self.half_widths)
        return np.clip(predicted - half, 0, OLDEST), np.clip(predicted + half, 0, OLDEST)


def calibrate(predicted: Array, ages: Array) -> Interval | None:
    """From validation faces. None if they are too few to bound that share."""
    rank = math.ceil(COVERAGE * (len(ages) + 1))
    if rank > len(ages):
        return None
    errors = np.abs(predicted - ages)
    bands = np.array_split(np.argsort(predicted), int(np.clip(len(ages) // _FACES_PER_BAND, 1, _MOST_BANDS)))
    centres = [float(predicted[band].mean()) for band in bands]
    scales = np.array([max(errors[band].mean(), 1e-3) for band in bands])
    factor = np.sort(errors / np.interp(predicted, centres, scales))[rank - 1]
    return Interval(centres, (factor * scales).tolist())
