"""Paired differences whose intervals cover both seed variation and the choice of test faces."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from d2c.datasets.table import Face
from python_layers.common import Array

BUCKETS = 20
LEVEL = 0.05
Buckets = dict[str, list[float]]  # "sum" of the per-face values and "count" of the faces, per bucket


def bucket_sums(faces: Sequence[Face], values: Array) -> Buckets:
    """A person's faces share a bucket, so buckets are independent. NaN values are left out."""
    known = ~np.isnan(values)
    buckets = np.array([zlib.crc32((face.subject or face.digest).encode()) % BUCKETS for face in faces])[known]
    sums, counts = np.bincount(buckets, values[known], BUCKETS), np.bincount(buckets, minlength=BUCKETS)
    return {"sum": sums.round(3).tolist(), "count": counts.tolist()}


@dataclass(frozen=True)
class Difference:
    mean: float
    seeds: int
    seed_error: float
    buckets: int
    bucket_error: float

    def interval(self, level: float = LEVEL) -> tuple[float, float]:
        """Banerjee's interval: each source keeps its own t quantile, which stays safe with three seeds."""
        from scipy.stats import t

        if min(self.seeds, self.buckets) < 2:
            return -np.inf, np.inf
        seed_t, bucket_t = t.isf(level / 2, [self.seeds - 1, self.buckets - 1])
        half = float(np.hypot(seed_t * self.seed_error, bucket_t * self.bucket_error))
        return self.mean - half, self.mean + half

    def __str__(self) -> str:
        low, high = self.interval()
        interval = f"[{low:+.2f}, {high:+.2f}]" if np.isfinite(low) else "(no interval)"
        return f"{self.mean:+.2f} {interval}, {self.seeds} seed{'s' * (self.seeds > 1)}"


def paired_difference(first: Sequence[Sequence[Buckets]], second: Sequence[Sequence[Buckets]]) -> Difference:
    """First less second, each indexed by seed and then split. Splits count equally, as in the papers."""
    sums_a, sums_b = (np.array([[split["sum"] for split in seed] for seed in side]) for side in (first, second))
    counts = np.array([split["count"] for split in first[0]])
    totals = counts.sum(axis=1, keepdims=True)
    parts, shares = ((sums_a - sums_b) / totals).mean(axis=1), (counts / totals).mean(axis=0)
    by_seed = parts.sum(axis=1)
    mean, seeds, buckets = float(by_seed.mean()), len(by_seed), int(np.count_nonzero(shares))
    residuals = parts.mean(axis=0) - mean * shares
    seed_error = float(by_seed.std(ddof=1) / np.sqrt(seeds)) if seeds > 1 else np.inf
    return Difference(
        mean, seeds, seed_error, buckets, float(np.sqrt(buckets / max(buckets - 1, 1) * residuals @ residuals))
    )


def verdict(differences: Sequence[Difference], margin: float | None = None) -> str:
    """On "every difference is below 0" or, with a margin, "every one is within it"."""
    least, most = (-np.inf, 0.0) if margin is None else (-margin, margin)
    if all(least < low and high < most for low, high in (difference.interval() for difference in differences)):
        return "holds"
    # One comparison is enough to contradict, so each must be that much surer.
    strict = (difference.interval(LEVEL / len(differences)) for difference in differences)
    return "contradicted" if any(low > most or high < least for low, high in strict) else "unresolved"
