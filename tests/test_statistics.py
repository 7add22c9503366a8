"""Verdicts on simulated results, whose truth is known."""

import numpy as np
import pytest

from d2c.studies.statistics import BUCKETS, paired_difference, verdict

COUNTS = [150] * BUCKETS


def simulate(random, gain, seed_noise, face_noise, seeds=3):
    """Two nets that differ by `gain`, by luck of the seed, and by which faces suit them."""
    sides = []
    for shift in (-gain, 0):
        suits = random.normal(0, face_noise, BUCKETS)
        means = 5 + shift + suits + random.normal(0, seed_noise, (seeds, 1)) + random.normal(0, 0.02, (seeds, BUCKETS))
        sides.append([[{"sum": row * COUNTS, "count": COUNTS}] for row in means])
    return paired_difference(*sides)


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize(("seed_noise", "face_noise"), [(0.2, 0), (0, 0.3), (0.1, 0.3)])
def test_with_no_true_difference_one_is_claimed_about_one_time_in_twenty_or_less(seeds, seed_noise, face_noise):
    random = np.random.default_rng(0)
    claimed = [verdict([simulate(random, 0, seed_noise, face_noise, seeds)]) != "unresolved" for _ in range(1500)]
    assert np.mean(claimed) < 0.05 + 2 * np.sqrt(0.05 * 0.95 / 1500)


def test_claims_of_several_comparisons_and_of_no_difference_keep_that_rate():
    random = np.random.default_rng(1)
    several = [verdict([simulate(random, 0, 0.1, 0.1) for _ in range(4)]) != "unresolved" for _ in range(600)]
    at_margin = [verdict([simulate(random, 0.1, 0.01, 0.03)], margin=0.1) == "holds" for _ in range(600)]
    assert np.mean(several) <= 0.05 and np.mean(at_margin) <= 0.05


def test_clear_differences_are_found():
    random = np.random.default_rng(2)
    assert verdict([simulate(random, 1, 0.05, 0.1)]) == "holds"
    assert verdict([simulate(random, 1, 0.05, 0.1), simulate(random, -1, 0.05, 0.1)]) == "contradicted"
    assert verdict([simulate(random, 0, 0.003, 0.01)], margin=0.1) == "holds"
    assert verdict([simulate(random, 1, 0.05, 0.1)], margin=0.1) == "contradicted"
    assert verdict([simulate(random, 9, 0.05, 0.1, seeds=1)]) == "unresolved"


def test_with_seed_variation_alone_the_interval_is_the_paired_t_tests():
    from scipy.stats import ttest_rel

    first, second = [5.1, 5.4, 5.0], [5.5, 5.6, 5.5]
    sides = ([[{"sum": [150 * mae] * BUCKETS, "count": COUNTS}] for mae in side] for side in (first, second))
    assert paired_difference(*sides).interval() == pytest.approx(tuple(ttest_rel(first, second).confidence_interval()))
