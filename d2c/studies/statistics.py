"""Paired differences whose intervals cover both seed variation and the choice of test faces."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from d2c.datasets.table import Face
from python_layers.common import Array

BUCKETS = 20
LEVEL = 0.05
_LEAST_P = 1e-9
Buckets = dict[str, Sequence[float]]  # "sum" of the per-face values and "count" of the faces, per bucket


def bucket_sums(faces: Sequence[Face], values: Array) -> Buckets:
    """A person's faces share a bucket, so buckets are independent. NaN values are left out."""
    known = ~np.isnan(values)
    buckets = np.array([zlib.crc32((face.subject or face.digest).encode()) % BUCKETS for face in faces])[known]
    sums, counts = np.bincount(buckets, values[known], BUCKETS), np.bincount(buckets, minlength=BUCKETS)
    return {"sum": sums.round(3).tolist(), "count": counts.tolist()}


@dataclass(frozen=True)
class Difference:
    mean: float
    reference: float  # the mean of the second side
    seeds: int
    seed_error: float
    buckets: int | None = None  # None where no faces were sampled
    bucket_error: float = 0

    @property
    def relative(self) -> float:
        return self.mean / self.reference if self.reference else 0.0

    @property
    def has_interval(self) -> bool:
        return self.seeds > 1 and (self.buckets is None or self.buckets > 1)

    def _half_width(self, level: float) -> float:
        """Banerjee's interval: each source keeps its own t quantile, which stays safe with three seeds."""
        from scipy.special import stdtrit

        if not self.has_interval:
            return np.inf
        seed_part = stdtrit(self.seeds - 1, level / 2) * self.seed_error
        bucket_part = stdtrit(self.buckets - 1, level / 2) * self.bucket_error if self.buckets else 0
        return float(np.hypot(seed_part, bucket_part))

    def interval(self) -> tuple[float, float]:
        half = self._half_width(LEVEL)
        return self.mean - half, self.mean + half

    def p_value(self) -> float:
        """Two-sided: the level at which the interval just reaches 0."""
        from scipy.optimize import brentq

        if not self.mean or not self.has_interval:
            return 1.0
        if self._half_width(_LEAST_P) < abs(self.mean):
            return _LEAST_P
        return float(brentq(lambda level: self._half_width(level) - abs(self.mean), _LEAST_P, 1))


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.inf


def difference_of_values(first: Sequence[float], second: Sequence[float]) -> Difference:
    """First less second, for paired measurements that no test face enters."""
    differences = np.subtract(first, second)
    return Difference(float(differences.mean()), float(np.mean(second)), len(differences), _standard_error(differences))


def paired_difference(first: Sequence[Sequence[Buckets]], second: Sequence[Sequence[Buckets]]) -> Difference:
    """First less second, each indexed by seed and then split. Splits count equally, as in the papers."""
    sums_a, sums_b = (np.array([[split["sum"] for split in seed] for seed in side]) for side in (first, second))
    counts = np.array([split["count"] for split in first[0]])
    totals = counts.sum(axis=1, keepdims=True)
    parts, shares = ((sums_a - sums_b) / totals).mean(axis=1), (counts / totals).mean(axis=0)
    by_seed = parts.sum(axis=1)
    mean, seeds, buckets = float(by_seed.mean()), len(by_seed), int(np.count_nonzero(shares))
    residuals = parts.mean(axis=0) - mean * shares
    bucket_error = float(np.sqrt(buckets / max(buckets - 1, 1) * residuals @ residuals))
    reference = float((sums_b / totals).sum(axis=2).mean())
    return Difference(mean, reference, seeds, _standard_error(by_seed), buckets, bucket_error)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction: the chance that any of these is wrongly below a level is at most that level."""
    corrected, largest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        largest = max(largest, min(1.0, (len(p_values) - rank) * p_values[index]))
        corrected[index] = largest
    return corrected


def verdict(difference: Difference, margin: float | None = None, published: float | None = None) -> str:
    """On "the difference is below 0" or, with a margin, "it is within that". `published` is a relative difference."""
    least, most = (-np.inf, 0.0) if margin is None else (-margin, margin)
    low, high = difference.interval()
    if least < low and high < most:
        return "holds"
    if low > most or high < least:
        return "contradicted"
    if margin is None and published is not None and published * difference.reference < low:
        return "smaller than published"
    return "unresolved"
