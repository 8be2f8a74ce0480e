"""The measures of Agarwal et al. (2021), with 95% intervals that hold for a few seeds.

Each takes one array of scores for each stratum, which is a task. Strata count the same, however
many runs they have. The percentile bootstrap of that paper is far too narrow below ten seeds.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special  # scipy.stats takes longer to import, and for each call

_TAIL = 0.025  # on each side of an interval


class Estimate(NamedTuple):
    """Numbers, or arrays of them for a curve. Without bounds if a stratum has a single run."""

    value: Any
    low: Any = None
    high: Any = None


def mean(*strata: np.ndarray) -> Estimate:
    """With Student's t interval. The runs are along the last axis."""
    value = np.mean([stratum.mean(-1) for stratum in strata], 0)
    if _any_single(strata):
        return Estimate(value)
    margin = _margin(strata, [stratum.shape[-1] - 1 for stratum in strata])
    return Estimate(value, value - margin, value + margin)


def median(*strata: np.ndarray) -> Estimate:
    """Of the strata's means. It rises with each of them, so its bounds are the median of theirs."""
    means = [mean(stratum) for stratum in strata]
    if _any_single(strata):
        return Estimate(np.median([found.value for found in means]))
    return Estimate(*np.median(means, 0))


def interquartile_mean(*strata: np.ndarray) -> Estimate:
    """SciPy's 25% trimmed mean of all runs, with Yuen's interval from the winsorised scores."""
    runs = sum(map(len, strata))
    cuts = (runs // 4) / runs, 0.25
    # Cutting whole runs takes less than a quarter, so the interval covers the exact cut too.
    (value, lowest, highest), (exact, _, _) = (_trimmed(strata, cut) for cut in cuts)
    if _any_single(strata):
        return Estimate(value)
    kept = 1 - 2 * cuts[0]
    winsorised = [stratum.clip(lowest, highest) for stratum in strata]
    margin = _margin(winsorised, [max(1, kept * len(s) - 1) for s in strata]) / kept
    return Estimate(value, min(value, exact) - margin, max(value, exact) + margin)


def share_above(thresholds: np.ndarray, *strata: np.ndarray) -> Estimate:
    """A performance profile: the share of runs above each threshold, by Clopper and Pearson."""
    value = np.mean([np.less.outer(thresholds, stratum).mean(-1) for stratum in strata], 0)
    if _any_single(strata):
        return Estimate(value)
    runs = _effective_runs(list(map(len, strata)))
    above, below = value * runs, (1 - value) * runs
    low = np.where(above > 0, special.betaincinv(above, below + 1, _TAIL), 0)
    high = np.where(below > 0, special.betaincinv(above + 1, below, 1 - _TAIL), 1)
    return Estimate(value, low, high)


def improvement(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> Estimate:
    """The chance that a run of ours beats one of theirs; ties halve.

    It varies no more than a share of the smaller group's runs does (Birnbaum and Klose, 1957), so
    it gets Jeffreys' interval for such a share.
    """
    chances, sizes = [], []
    for x, y in zip(ours, theirs, strict=True):
        # Mann and Whitney's U by bisection, since there are too many pairs to list.
        beaten = sum(np.searchsorted(np.sort(y), x, side) for side in ("left", "right")) / 2
        chances.append(np.sum(beaten) / (len(x) * len(y)))
        sizes.append(min(len(x), len(y)))
    value, runs = np.mean(chances), _effective_runs(sizes)
    if min(sizes) < 2:
        return Estimate(value)
    low, high = special.betaincinv(value * runs + 0.5, (1 - value) * runs + 0.5, [_TAIL, 1 - _TAIL])
    return Estimate(value, min(low, value), max(high, value))


def _any_single(strata: Sequence[np.ndarray]) -> bool:
    return min(stratum.shape[-1] for stratum in strata) < 2


def _margin(strata: Sequence[np.ndarray], freedoms: Sequence[float]) -> Any:
    """Half the t interval of the mean of their means, with Satterthwaite's degrees of freedom."""
    variances = np.array([stratum.var(-1, ddof=1) / stratum.shape[-1] for stratum in strata])
    total = variances.sum(0)
    shares = np.divide(variances, total, out=np.ones_like(variances), where=total > 0)
    freedom = 1 / sum(share**2 / own for share, own in zip(shares, freedoms, strict=True))
    return -special.stdtrit(freedom, _TAIL) * np.sqrt(total) / len(strata)


def _trimmed(strata: Sequence[np.ndarray], cut: float) -> tuple[float, float, float]:
    """The mean, lowest and highest of the scores, without that share at each end."""
    scores, sizes = np.concatenate(strata), np.array(list(map(len, strata)))
    order = scores.argsort()
    weights = np.repeat(1 / (sizes * len(sizes)), sizes)[order]
    above = weights.cumsum()
    kept = np.clip(above, cut, 1 - cut) - np.clip(above - weights, cut, 1 - cut)
    inside = scores[order][kept > 1e-12]
    return np.average(scores[order], weights=kept), inside[0], inside[-1]


def _effective_runs(sizes: Sequence[int]) -> float:
    """How many runs in one stratum would say as much. With equal sizes, it is their sum."""
    return len(sizes) ** 2 / sum(1 / size for size in sizes)


def smoothed(values: np.ndarray, window: int) -> np.ndarray:
    """A centred moving average. It narrows towards the ends, which keep their own values."""
    at = np.arange(len(values))
    reach = np.minimum(min(window // 2, len(values)), np.minimum(at, at[::-1]))
    sums = np.concatenate([[0], np.cumsum(values)])
    return (sums[at + reach + 1] - sums[at - reach]) / (2 * reach + 1)
