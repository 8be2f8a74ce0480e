"""Estimates with bootstrap intervals, after Agarwal et al. (2021).

A statistic takes one array of scores for each stratum, with the runs along the last axis.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
RESAMPLES = 2000
_BATCH = 250  # resamples held in memory at once


class Estimate(NamedTuple):
    """Numbers, or arrays of them for a curve. Without bounds if a stratum has a single run."""

    value: Any
    low: Any = None
    high: Any = None


def estimate(statistic: Callable[..., Any], strata: Sequence[Any]) -> Estimate:
    """A percentile interval, with runs resampled within each stratum."""
    samples = [np.asarray(stratum, float) for stratum in strata]
    value = statistic(*samples)
    if min(sample.shape[-1] for sample in samples) < 2:
        return Estimate(value)
    interval = stats.bootstrap(
        samples,
        lambda *resampled, axis: statistic(*resampled),
        n_resamples=RESAMPLES,
        batch=_BATCH,
        axis=-1,
        vectorized=True,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(0),  # the same runs give the same report
    ).confidence_interval
    return Estimate(value, interval.low, interval.high)


def mean(*strata: np.ndarray) -> Any:
    return np.mean([stratum.mean(-1) for stratum in strata], 0)


def median(*strata: np.ndarray) -> Any:
    """Of the strata's means."""
    return np.median([stratum.mean(-1) for stratum in strata], 0)


def interquartile_mean(*strata: np.ndarray) -> Any:
    """SciPy's 25% trimmed mean of all runs, weighted so that every stratum counts the same."""
    scores = np.concatenate(strata, -1)
    sizes = np.array([stratum.shape[-1] for stratum in strata])
    order = scores.argsort(-1)
    weights = np.repeat(1 / (sizes * len(sizes)), sizes)[order]
    cut = (sizes.sum() // 4) / sizes.sum()
    above = weights.cumsum(-1)
    kept = np.clip(above, cut, 1 - cut) - np.clip(above - weights, cut, 1 - cut)
    return np.average(np.take_along_axis(scores, order, -1), -1, kept)


def share_above(thresholds: np.ndarray) -> Callable[..., Any]:
    """A performance profile: the share of runs that score more than each threshold."""
    return lambda *strata: mean(*(np.less.outer(thresholds, stratum) for stratum in strata))


def improvement(*strata: np.ndarray) -> Any:
    """The chance that a run of the first half of the strata beats one of the second; ties halve."""
    half = len(strata) // 2
    chances = []
    for ours, theirs in zip(strata[:half], strata[half:], strict=True):
        # By ranks, as in Mann and Whitney's U, since there are too many pairs to list.
        n, m = ours.shape[-1], theirs.shape[-1]
        ranks = stats.rankdata(np.concatenate([ours, theirs], -1), axis=-1)
        chances.append((ranks[..., :n].sum(-1) - n * (n + 1) / 2) / (n * m))
    return np.mean(chances, 0)


def smoothed(values: np.ndarray, window: int) -> np.ndarray:
    """A centred moving average. It narrows towards the ends, which keep their own values."""
    at = np.arange(len(values))
    reach = np.minimum(min(window // 2, len(values)), np.minimum(at, at[::-1]))
    sums = np.concatenate([[0], np.cumsum(values)])
    return (sums[at + reach + 1] - sums[at - reach]) / (2 * reach + 1)
