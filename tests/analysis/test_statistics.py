"""Against values worked out by hand, by enumeration, or by SciPy's own functions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rlhydra.analysis.statistics import (
    improvement,
    interquartile_mean,
    mean,
    median,
    share_above,
)

SCORES = np.array([[0.0, 1, 2, 9], [4, 4, 5, 7], [10, 20, 30, 100]])  # environments by seeds


def test_aggregates_by_hand():
    assert mean(*SCORES).value == pytest.approx((3 + 5 + 40) / 3)
    assert median(*SCORES).value == 5
    assert interquartile_mean(*SCORES).value == pytest.approx((4 + 4 + 5 + 7 + 9 + 10) / 6)
    shares = share_above(np.array([-1, 4, 99, 100]), *SCORES)
    assert shares.value == pytest.approx([1, 7 / 12, 1 / 12, 0])


def test_an_environment_with_fewer_seeds_weighs_the_same():
    few, many = np.array([1.0, 5]), np.array([2.0, 3, 4, 6, 7, 8])
    # As if each of the few were there three times: 1 1 1 | 2 3 4 5 5 5 | 6 7 8.
    assert interquartile_mean(few, many).value == pytest.approx(4)
    assert mean(few, many).value == 4


@given(st.integers(1, 4), st.integers(1, 9), st.integers(0, 99))
def test_iqm_and_improvement_equal_scipys(envs, seeds, seed):
    ours, theirs = np.random.default_rng(seed).integers(6, size=(2, envs, seeds)).astype(float)
    assert interquartile_mean(*ours).value == pytest.approx(stats.trim_mean(ours, 0.25, None))
    wins = stats.mannwhitneyu(ours, theirs, axis=1, method="asymptotic").statistic
    assert improvement(ours, theirs).value == pytest.approx(wins.mean() / seeds**2)


def test_the_interval_of_two_tasks_mean_is_half_of_welchs_for_their_sum():
    first, second = np.array([0.0, 1.3, 4.0, 9.1]), np.array([3.2, 4.0, 5.7])
    welch = stats.ttest_ind(first, -second, equal_var=False).confidence_interval()
    assert mean(first, second)[1:] == pytest.approx(np.array(welch) / 2)


def test_differences_between_environments_widen_no_interval():
    assert mean(np.zeros(3), np.full(3, 10.0)) == (5, 5, 5)


def test_a_profile_has_a_binomial_band_at_each_threshold():
    value, low, high = share_above(np.array([-1, 0.5, 2]), np.array([0, 1, 1]))
    assert value == pytest.approx([1, 2 / 3, 0])
    exact = [stats.binomtest(above, 3).proportion_ci() for above in (3, 2, 0)]
    assert np.transpose([low, high]) == pytest.approx(np.array(exact))


@pytest.mark.parametrize("measure", [mean, median, interquartile_mean])
def test_one_seed_in_any_environment_gives_no_interval(measure):
    assert measure(np.array([1.0, 3]), np.array([4.0])) == (3, None, None)
