"""Against values worked out by hand, by enumeration, or by SciPy's own functions."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rlhydra.analysis.statistics import (
    estimate,
    improvement,
    interquartile_mean,
    mean,
    median,
    share_above,
)

SCORES = np.array([[0.0, 1, 2, 9], [4, 4, 5, 7], [10, 20, 30, 100]])  # environments by seeds


def test_aggregates_by_hand():
    assert mean(*SCORES) == pytest.approx((3 + 5 + 40) / 3)
    assert median(*SCORES) == 5
    assert interquartile_mean(*SCORES) == pytest.approx((4 + 4 + 5 + 7 + 9 + 10) / 6)
    assert share_above(np.array([-1, 4, 99, 100]))(*SCORES) == pytest.approx([1, 7 / 12, 1 / 12, 0])


def test_an_environment_with_fewer_seeds_weighs_the_same():
    few, many = np.array([1.0, 5]), np.array([2.0, 3, 4, 6, 7, 8])
    # As if each of the few were there three times: 1 1 1 | 2 3 4 5 5 5 | 6 7 8.
    assert interquartile_mean(few, many) == pytest.approx(4)
    assert mean(few, many) == 4


@given(st.integers(1, 4), st.integers(1, 9), st.integers(0, 99))
def test_iqm_and_improvement_equal_scipys(envs, seeds, seed):
    ours, theirs = np.random.default_rng(seed).integers(6, size=(2, envs, seeds)).astype(float)
    assert interquartile_mean(*ours) == pytest.approx(stats.trim_mean(ours, 0.25, None))
    wins = stats.mannwhitneyu(ours, theirs, axis=1, method="asymptotic").statistic
    assert improvement(*ours, *theirs) == pytest.approx(wins.mean() / seeds**2)


@pytest.mark.parametrize(
    ("statistic", "plainly"),
    [
        (mean, lambda a, b: (sum(a) + sum(b)) / 8),
        (interquartile_mean, lambda a, b: sum(sorted(a + b)[2:6]) / 4),
        (improvement, lambda a, b: sum((x > y) + (x == y) / 2 for x in a for y in b) / 16),
    ],
)
def test_intervals_are_the_percentiles_of_every_stratified_resample(statistic, plainly):
    strata = [[0.0, 1.3, 4.0, 9.1], [3.2, 4.0, 5.7, 7.9]]
    resamples = itertools.product(*(itertools.product(scores, repeat=4) for scores in strata))
    exact = np.array([plainly(*resample) for resample in resamples])
    found = estimate(statistic, strata)
    assert found.value == pytest.approx(plainly(*strata))
    # Sampling error moves each 2.5% by 0.35% or so; a 90% interval would fail.
    assert np.mean(exact < found.low) < 0.035 and np.mean(exact <= found.low) > 0.015
    assert np.mean(exact > found.high) < 0.035 and np.mean(exact >= found.high) > 0.015


def test_resampling_never_crosses_environments():
    assert estimate(mean, [[0, 0, 0], [10, 10, 10]]) == (5, 5, 5)


def test_a_profile_has_a_band_at_each_threshold():
    value, low, high = estimate(share_above(np.array([-1, 0.5, 2])), [[0, 1, 1]])
    assert value == pytest.approx([1, 2 / 3, 0])
    assert (low.tolist(), high.tolist()) == ([1, 0, 0], [1, 1, 0])  # P(no 1 drawn) is 3.7%


def test_one_seed_in_any_environment_gives_no_interval():
    assert estimate(mean, [[1, 3], [4]]) == (3, None, None)
