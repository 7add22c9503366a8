"""Verdicts on simulated results, whose truth is known."""

import numpy as np
import pytest

from d2c.studies.statistics import BUCKETS, Difference, holm, paired_difference, verdict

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
    claimed = [verdict(simulate(random, 0, seed_noise, face_noise, seeds)) != "unresolved" for _ in range(1500)]
    assert np.mean(claimed) < 0.05 + 2 * np.sqrt(0.05 * 0.95 / 1500)


def test_tables_of_several_comparisons_and_claims_of_no_difference_keep_that_rate():
    random = np.random.default_rng(1)
    several = [min(holm([simulate(random, 0, 0.1, 0).p_value() for _ in range(4)])) < 0.05 for _ in range(400)]
    at_margin = [verdict(simulate(random, 0.1, 0.01, 0.03), margin=0.1) == "holds" for _ in range(600)]
    assert np.mean(several) < 0.05 + 2 * np.sqrt(0.05 * 0.95 / 400) and np.mean(at_margin) <= 0.05


def test_holms_correction():
    assert holm([0.04, 0.01, 0.6, 0.03]) == pytest.approx([0.09, 0.04, 0.6, 0.09])


def test_clear_differences_are_found():
    random = np.random.default_rng(2)
    assert verdict(simulate(random, 1, 0.05, 0.1)) == "holds"
    assert verdict(simulate(random, -1, 0.05, 0.1)) == "contradicted"
    assert verdict(simulate(random, 0, 0.003, 0.01), margin=0.1) == "holds"
    assert verdict(simulate(random, 1, 0.05, 0.1), margin=0.1) == "contradicted"
    assert verdict(simulate(random, 9, 0.05, 0.1, seeds=1), published=-0.01) == "unresolved"


def test_an_interval_that_holds_0_but_not_the_published_gain_is_smaller_than_published():
    difference = Difference(mean=-0.05, reference=5, seeds=1000, seed_error=0.05)  # from -3% to +1%
    assert verdict(difference, published=-0.045) == "smaller than published"
    assert verdict(difference, published=-0.02) == verdict(difference) == "unresolved"


def test_with_seed_variation_alone_the_interval_is_the_paired_t_tests():
    from scipy.stats import ttest_rel

    first, second = [5.1, 5.4, 5.0], [5.5, 5.6, 5.5]
    sides = ([[{"sum": [150 * mae] * BUCKETS, "count": COUNTS}] for mae in side] for side in (first, second))
    ours, theirs = paired_difference(*sides), ttest_rel(first, second)
    assert ours.interval() == pytest.approx(tuple(theirs.confidence_interval()))
    assert ours.p_value() == pytest.approx(theirs.pvalue) and ours.reference == pytest.approx(np.mean(second))
