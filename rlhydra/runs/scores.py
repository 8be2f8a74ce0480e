"""What a run's score is: its last value, its curve's mean height, or its steps to some value."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from rlhydra.errors import ConfigError


class Window(NamedTuple):
    """Of the runs that are compared."""

    start: float  # all have been evaluated from here
    end: float  # to here
    horizon: float  # of steps_to: beyond it, some run that has not reached the goal is not known

    @classmethod
    def of(cls, spans: Sequence[tuple[float, float]], unreached: Sequence[bool]) -> "Window":
        """From each run's first and last step, and whether it never reaches the goal."""
        firsts, lasts = zip(*spans, strict=True)
        horizon = min(itertools.compress(lasts, unreached), default=max(lasts))
        return cls(max(firsts), min(lasts), horizon)


class Score(NamedTuple):
    kind: Literal["final", "auc", "steps_to"] = "final"
    goal: float = math.nan

    @classmethod
    def parse(cls, text: str, key: str) -> "Score":
        kind, colon, value = text.partition(":")
        if kind in ("final", "auc") and not colon:
            return cls(kind)  # type: ignore[arg-type]
        try:
            goal = float(value)
        except ValueError:
            goal = math.nan
        if kind != "steps_to" or not math.isfinite(goal):
            raise ConfigError(f"{key}={text}: needs final, auc or steps_to:VALUE, as steps_to:-200")
        return cls("steps_to", goal)

    def of(self, curve: np.ndarray, window: Window, falling: bool = False) -> float:
        """`curve` has rows of (step, value). It is `falling` if lower values are better.

        Steps to the goal count up to the window's horizon, also for a run that never reaches it.
        """
        steps, values = curve.T
        if self.kind == "final":
            return float(values[-1])
        if self.kind == "steps_to":
            reached = self.reached(values, falling)
            return float(steps[reached].min(initial=window.horizon))
        start, end, _ = window
        places = np.unique(np.concatenate([steps, [start, end]]).clip(start, end))
        heights = np.interp(places, steps, values)
        return float(np.trapz(heights, places) / (end - start) if end > start else heights[0])

    def reached(self, values: np.ndarray, falling: bool = False) -> np.ndarray:
        return values <= self.goal if falling else values >= self.goal
