"""Whether a lead in scores is more than luck: permutation tests within tasks, and Holm's method.

Among equal methods, the chance of any claim in one family of them is at most its error rate. That
holds for any distribution of scores and any number of seeds.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
from scipy import stats

ERROR_RATE = 0.05
_FEWEST_DRAWS = 9999  # with more relabellings than this, a random sample stands for them
_ROUNDING = 1e-9

Claim = TypeVar("Claim")
Strata = Sequence[np.ndarray]  # a group's scores on each task


def p_value(ours: Strata, theirs: Strata, level: float) -> float:
    """One-sided, for our scores being higher. Runs are relabelled only within a task.

    It draws enough relabellings to tell whether the result is below `level`.
    """
    draws = max(_FEWEST_DRAWS, math.ceil(5 / level))
    observed, nulls = 0.0, []
    for x, y in zip(ours, theirs, strict=True):
        scores = np.concatenate([x, y])
        observed += _lead(scores, np.arange(len(scores))[None] < len(x))[0]
        nulls.append(_lead(scores, _relabellings(len(x), len(y), draws)))
    if _count_relabellings(ours, theirs) <= draws:
        return float(np.mean(functools.reduce(np.add.outer, nulls) >= observed - _ROUNDING))
    rng = np.random.default_rng(0)  # the same runs give the same report
    sampled = sum(rng.choice(null, draws, replace=len(null) < draws) for null in nulls)
    return float((np.sum(sampled >= observed - _ROUNDING) + 1) / (draws + 1))


def can_show(ours: Strata, theirs: Strata, level: float) -> bool:
    """Whether `p_value` would reach this level if all our runs beat all of theirs."""
    return min(map(len, [*ours, *theirs])) > 1 and _count_relabellings(ours, theirs) >= 1 / level


def seeds_needed(tasks: int, level: float) -> int:
    """The fewest, for each side on each task, with which `can_show` holds."""
    return next(n for n in itertools.count(2) if math.comb(2 * n, n) ** tasks >= 1 / level)


def holm(p_values: Mapping[Claim, float], family: int) -> dict[Claim, float]:
    """Adjusted for a family of this many claims, of which those not given were never tested."""
    order = sorted(p_values, key=p_values.__getitem__)
    scaled = [(family - at) * p_values[claim] for at, claim in enumerate(order)]
    return dict(zip(order, np.maximum.accumulate(scaled).clip(max=1).tolist(), strict=True))


def _count_relabellings(ours: Strata, theirs: Strata) -> int:
    return math.prod(math.comb(len(x) + len(y), len(x)) for x, y in zip(ours, theirs, strict=True))


@functools.lru_cache(maxsize=16)
def _relabellings(ours: int, theirs: int, most: int) -> np.ndarray:
    """A row for each, which marks the runs that count as ours.

    SciPy's test has no strata, and takes long to list these. So it lists them once, for the runs'
    numbers, and they serve every pair of groups of these sizes.
    """
    chosen = stats.permutation_test(
        np.split(np.arange(ours + theirs), [ours]),
        lambda x, y, axis: x,
        vectorized=True,
        n_resamples=most,
        batch=_FEWEST_DRAWS,
        rng=np.random.default_rng(0),
    ).null_distribution
    marks = np.zeros((len(chosen), ours + theirs), bool)
    np.put_along_axis(marks, chosen.astype(int), True, 1)
    return marks


def _lead(scores: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Welch's t for each row of marks, as a correlation, so that no task outweighs the others."""
    if not np.ptp(scores):
        return np.zeros(len(marks))
    standard = (scores - scores.mean()) / scores.std()
    powers = np.stack([standard, standard**2], 1)
    marked, count = marks @ powers, marks[0].sum()
    means, variances = [], []
    for sums, size in ((marked, count), (powers.sum(0) - marked, len(scores) - count)):
        means.append(sums[:, 0] / size)
        variances.append((sums[:, 1] / size - means[-1] ** 2) / (size - 1))
    difference = means[0] - means[1]
    return difference / np.sqrt(difference**2 + (len(scores) - 2) * sum(variances))
