"""The age interval: split conformal prediction, wider at the ages where the model errs more."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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
    faces: int | None = None  # that calibrated it; the first release did not record them

    def bounds(self, predicted: Array) -> tuple[Array, Array]:
        half = np.interp(predicted, self.ages, self.half_widths)
        return np.clip(predicted - half, 0, OLDEST), np.clip(predicted + half, 0, OLDEST)


def _rank(count: int) -> int:
    """Of the error that a new face stays within, nine times in ten."""
    return math.ceil(COVERAGE * (count + 1))


def calibrate(predicted: Array, ages: Array, sources: Sequence[str] | None = None) -> Interval | None:
    """From validation faces. None if they are too few to bound that share.

    With each face's source, the interval is wide enough for the hardest source and not just on average.
    """
    names = np.array(sources or [""] * len(ages))
    groups = [names == name for name in np.unique(names)]
    if any(_rank(group.sum()) > group.sum() for group in groups):
        return None
    errors = np.abs(predicted - ages)
    bands = np.array_split(np.argsort(predicted), int(np.clip(len(ages) // _FACES_PER_BAND, 1, _MOST_BANDS)))
    centres = [float(predicted[band].mean()) for band in bands]
    scales = np.array([max(errors[band].mean(), 1e-3) for band in bands])
    scaled = errors / np.interp(predicted, centres, scales)
    factor = max(np.sort(scaled[group])[_rank(group.sum()) - 1] for group in groups)
    return Interval(centres, (factor * scales).tolist(), len(ages))


def faces_behind(interval: Interval, metadata: dict[str, Any]) -> int:
    """`metadata` is the model's. An interval that has no count was calibrated on all of its validation faces."""
    return interval.faces or int(metadata["split"]["counts"]["validation"])
