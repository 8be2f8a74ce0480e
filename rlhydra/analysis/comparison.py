"""The numbers of a report: groups compared within environments and across them."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlhydra.analysis import statistics
from rlhydra.analysis.grouping import (
    Group,
    buckets,
    chosen_keys,
    make_groups,
    mark_duplicates,
    varying_keys,
)
from rlhydra.analysis.results import Result
from rlhydra.analysis.statistics import Estimate, estimate
from rlhydra.errors import ConfigError

AGGREGATES = {
    "iqm": statistics.interquartile_mean,
    "median": statistics.median,
    "mean": statistics.mean,
}
MOST_DRAWN = 8  # groups that one figure can tell apart
_MOST_FOR_ALL_PAIRS = 5
_CURVE_POINTS = 200


class Scale(NamedTuple):
    """The returns that are normalised to 0 and 1."""

    low: float
    high: float
    source: str


class Comparison:
    def __init__(
        self,
        results: Sequence[Result],
        group_by: Sequence[str] | None,
        references: Mapping[str, tuple[float, float]],
    ) -> None:
        self.results = results
        readable = [result for result in results if result.settings]
        self.varying = varying_keys(readable)
        mark_duplicates(readable, self.varying)
        self.keys = self.varying if group_by is None else chosen_keys(readable, group_by)
        self.groups = make_groups(readable, self.keys)
        self.envs = sorted({result.env for result in readable})
        if unknown := references.keys() - set(self.envs):
            raise ConfigError(f"--reference {min(unknown)}: the runs are on {', '.join(self.envs)}")
        counted = buckets((result for result in results if result.counts), lambda run: run.env)
        self.scales = {
            runs[0].env: _scale(runs, references.get(runs[0].env))
            for runs in sorted(counted, key=lambda runs: runs[0].env)
        }
        # Only groups with a score in every environment can be compared across them.
        self.complete = [g for g in self.groups if counted and all(map(g.counted, self.scales))]
        self.populations = {r.path.parent: r.population for r in results if r.population}
        self.final = functools.cache(self._final)

    def scores(self, group: Group, env: str) -> np.ndarray:
        return np.array([run.score for run in group.counted(env)], float)

    def normalized(self, group: Group) -> list[np.ndarray]:
        return [
            (self.scores(group, env) - low) / (high - low)
            for env, (low, high, _) in self.scales.items()
        ]

    @functools.cached_property
    def aggregates(self) -> dict[Group, dict[str, Estimate]]:
        return {
            group: {name: estimate(f, self.normalized(group)) for name, f in AGGREGATES.items()}
            for group in self.complete
        }

    @functools.cached_property
    def ranked(self) -> list[Group]:
        return sorted(self.complete, key=lambda group: -self.aggregates[group]["iqm"].value)

    @functools.cached_property
    def drawn(self) -> list[Group]:
        """The groups that figures show: all, or the best if there are too many."""
        others = (group for group in self.groups if group not in self.complete)
        best = [*self.ranked, *others][:MOST_DRAWN]
        return [group for group in self.groups if group in best]

    @functools.cached_property
    def improvements(self) -> dict[tuple[Group, Group], Estimate]:
        """Every pair, or among many groups the best against each of the others."""
        pairs = list(itertools.combinations(self.ranked, 2))
        if len(self.ranked) > _MOST_FOR_ALL_PAIRS:
            pairs = pairs[: len(self.ranked) - 1]
        return {
            (x, y): estimate(statistics.improvement, self.normalized(x) + self.normalized(y))
            for x, y in pairs
        }

    def profile(self, group: Group) -> tuple[np.ndarray, Estimate]:
        scores = np.concatenate([s for other in self.complete for s in self.normalized(other)])
        low, high = scores.min(), scores.max()
        margin = 0.05 * (high - low or 1)
        thresholds = np.linspace(low - margin, high + margin, _CURVE_POINTS)
        return thresholds, estimate(statistics.share_above(thresholds), self.normalized(group))

    def _final(self, group: Group, env: str) -> Estimate:
        return estimate(statistics.mean, [self.scores(group, env)])


def curve(runs: Sequence[Result], against: str) -> tuple[np.ndarray, Estimate]:
    """The mean evaluation, only where every run has some, so that none joins or drops out."""
    tracks = [
        np.array([[r.place(row, against), row["eval/return"]] for row in r.evaluations])
        for r in runs
    ]
    start, end = max(track[0, 0] for track in tracks), min(track[-1, 0] for track in tracks)
    if start > end or all(len(track) == 1 for track in tracks):
        # They share no stretch, so the final scores stand at the mean place.
        places, scores = np.array([track[-1] for track in tracks]).T
        return places.mean(keepdims=True), estimate(statistics.mean, [scores[None]])
    places = np.unique(np.concatenate([track[:, 0] for track in tracks]).clip(start, end))
    if len(places) > _CURVE_POINTS:
        places = np.linspace(start, end, _CURVE_POINTS)
    values = np.array([np.interp(places, *track.T) for track in tracks]).T
    return places, estimate(statistics.mean, [values])


def _scale(runs: Sequence[Result], given: tuple[float, float] | None) -> Scale:
    if given:
        return Scale(*given, "--reference")
    if len(known := {run.references for run in runs}) == 1 and (references := known.pop()):
        return Scale(*references, "published returns of a random and an expert policy")
    returns = [row["eval/return"] for run in runs for row in run.evaluations]
    if min(returns) == max(returns):
        return Scale(returns[0] - 1, returns[0], "every evaluation is equal, and counts as 1")
    return Scale(min(returns), max(returns), "lowest and highest evaluation of these runs")
