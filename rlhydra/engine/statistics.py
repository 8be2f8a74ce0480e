"""The running statistics of observations and returns, as a checkpoint holds them."""

import itertools
from typing import SupportsFloat

import msgspec
import numpy as np

_TINY_VARIANCE = 1e-8
STEPS_OF_A_DATASET = 1_000_000  # the weight of an offline run's statistics beside new steps


class Moments(msgspec.Struct):
    """Mean and variance of all rows so far, each [size]. float32 would stop at 16 million rows."""

    mean: np.ndarray
    variance: np.ndarray
    count: float = 0.0

    @classmethod
    def blank(cls, size: int) -> "Moments":
        return cls(np.zeros(size), np.ones(size))

    @classmethod
    def behind(cls, mean: np.ndarray, factor: np.ndarray, count: float) -> "Moments":
        """Those that a normaliser has adopted, as if they were of `count` rows."""
        variance = np.maximum(factor.astype(float) ** -2 - _TINY_VARIANCE, 0)
        return cls(mean.astype(float), variance, count)

    def update(self, rows: np.ndarray) -> None:
        mean, variance = rows.mean(0, float), rows.var(0, float)
        new, gap = len(rows) / (self.count + len(rows)), mean - self.mean
        self.variance = (1 - new) * self.variance + new * variance + new * (1 - new) * gap**2
        self.mean, self.count = self.mean + new * gap, self.count + len(rows)

    @property
    def factor(self) -> np.ndarray:
        """One over the standard deviation."""
        return 1 / np.sqrt(self.variance + _TINY_VARIANCE)


class Statistics(msgspec.Struct):
    """None stands for what a run does not normalise."""

    observations: Moments | None = None
    returns: Moments | None = None  # discounted, from each episode's start
    so_far: list[float] = []  # each environment's latest one
    largest_return: float = 0.0  # in size


def returns_so_far(
    reward: np.ndarray, first: np.ndarray, gamma: SupportsFloat, before: float = 0.0
) -> np.ndarray:
    """Each step's reward plus `gamma` times the value of the step before it in its episode."""
    discount = float(gamma)
    _, *returns = itertools.accumulate(
        zip(reward.tolist(), first.tolist(), strict=True),
        lambda so_far, step: step[0] + (0 if step[1] else discount * so_far),
        initial=before,
    )
    return np.array(returns)
