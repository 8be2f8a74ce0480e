"""The numbers of a report: groups compared within environments and across them."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rlhydra.analysis import statistics
from rlhydra.analysis.grouping import (
    Group,
    agents,
    chosen_keys,
    grouped_by,
    imported_groups,
    make_groups,
    mark_duplicates,
    varying_keys,
    with_looks,
)
from rlhydra.analysis.results import RETURN, Result
from rlhydra.analysis.scales import Scale
from rlhydra.analysis.spec import GroupStyle, Metric
from rlhydra.analysis.statistics import Estimate, estimate

AGGREGATES = {
    "iqm": statistics.interquartile_mean,
    "median": statistics.median,
    "mean": statistics.mean,
}
MAX_DRAWN = 8  # groups that one figure can tell apart
_MAX_FOR_ALL_PAIRS = 5
_CURVE_POINTS = 200
_EXCEPTIONAL = 0.05  # the chance with which luck may make a difference that we claim


class Comparison:
    """By one metric. Normalised scores rise as it gets better."""

    def __init__(
        self,
        results: Sequence[Result],
        group_by: Sequence[str] | None,
        references: Mapping[str, Scale],
        metric: Metric | None = None,
        looks: Mapping[str, GroupStyle] | None = None,
    ) -> None:
        self.metric = metric or Metric(RETURN)
        measured = [result.measured_by(self.metric.name) for result in results]
        self.results = [result for result in measured if not result.imported]
        readable = [result for result in self.results if result.settings]
        self.varying = varying_keys(readable)
        mark_duplicates(readable, self.varying)
        self.keys = self.varying if group_by is None else chosen_keys(readable, group_by)
        groups = make_groups(readable, self.keys)
        if imported := [result for result in measured if result.imported]:
            if "agent" not in self.keys:  # tables name an imported method in that column
                self.keys = ["agent", *self.keys]
                groups = [replace(g, values={"agent": agents(g.runs)} | g.values) for g in groups]
            groups += imported_groups(imported, self.keys, {group.name for group in groups})
        self.groups, self._chosen = with_looks(groups, looks or {}), len(looks or ())
        self.named = {group.name: group for group in self.groups}
        self.envs = sorted({result.env for result in readable})
        counted = grouped_by((result for result in measured if result.counts), lambda run: run.env)
        self.scales = {
            runs[0].env: _scale(runs, references.get(runs[0].env), self.metric)
            for runs in sorted(counted, key=lambda runs: runs[0].env)
        }
        # Only groups with a score in every environment can be compared across them.
        self.complete = [g for g in self.groups if counted and all(map(g.counted, self.scales))]
        self.populations = {r.path.parent: r.population for r in results if r.population}
        self.final = functools.cache(self._final)
        self.clear_best = functools.cache(self._clear_best)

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
        """The groups that figures show. Of too many, those that the user names and the best."""
        chosen = self.groups[: self._chosen]
        best = list(dict.fromkeys([*chosen, *self.ranked, *self.groups]))[:MAX_DRAWN]
        return [group for group in self.groups if group in best]

    @functools.cached_property
    def improvements(self) -> dict[tuple[Group, Group], Estimate]:
        """Every pair, or among many groups the best against each of the others."""
        pairs = list(itertools.combinations(self.ranked, 2))
        if len(self.ranked) > _MAX_FOR_ALL_PAIRS:
            pairs = pairs[: len(self.ranked) - 1]
        return {
            (x, y): estimate(statistics.improvement, self.normalized(x) + self.normalized(y))
            for x, y in pairs
        }

    def verdict(self, x: Group, y: Group) -> str:
        """What the interval of their probability of improvement shows."""
        _, low, high = self.improvements[x, y]
        if low is None or not self._can_tell(x, y, list(self.scales)):
            return "too few seeds"
        return (
            "x is better" if low > 0.5 else "y is better" if high < 0.5 else "no clear difference"
        )

    def profile(self, group: Group) -> tuple[np.ndarray, Estimate]:
        scores = np.concatenate([s for other in self.complete for s in self.normalized(other)])
        low, high = scores.min(), scores.max()
        margin = 0.05 * (high - low or 1)
        thresholds = np.linspace(low - margin, high + margin, _CURVE_POINTS)
        return thresholds, estimate(statistics.share_above(thresholds), self.normalized(group))

    def _final(self, group: Group, env: str) -> Estimate:
        return estimate(statistics.mean, [self.scores(group, env)])

    def _clear_best(self, env: str) -> Group | None:
        """The group whose interval lies wholly on the better side of every other's."""
        sign = -1 if self.metric.lower_is_better else 1
        groups = [group for group in self.groups if group.counted(env)]
        best, *others = sorted(groups, key=lambda group: -sign * self.final(group, env).value)
        bounds = [self.final(group, env)[1:] for group in (best, *others)]
        if not others or any(low is None for low, _ in bounds):
            return None
        apart = np.min(sign * np.array(bounds[0])) > np.max(sign * np.array(bounds[1:]))
        return best if apart and all(self._can_tell(best, o, [env]) for o in others) else None

    def _can_tell(self, x: Group, y: Group, envs: Sequence[str]) -> bool:
        """With few seeds, luck alone often puts all of one group's runs above the other's."""
        sizes = ((len(x.counted(env)), len(y.counted(env))) for env in envs)
        return math.prod(math.comb(n + m, n) for n, m in sizes) >= 2 / _EXCEPTIONAL


def curve(runs: Sequence[Result], against: str, smoothing: int = 1) -> tuple[np.ndarray, Estimate]:
    """The mean of their metric, only where every run has some, so that none joins or drops out."""
    tracks = [
        np.array([[r.place(row, against), row[r.metric]] for row in r.evaluations], float)
        for r in runs
    ]
    for track in tracks if smoothing > 1 else ():
        track[:, 1] = statistics.smoothed(track[:, 1], smoothing)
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


def _scale(runs: Sequence[Result], given: Scale | None, metric: Metric) -> Scale:
    published = {run.scale for run in runs if not run.imported}
    if not given and metric.name in (RETURN, "eval/raw_return") and len(published) == 1:
        given = published.pop()
    if not given:
        values = [row[metric.name] for run in runs for row in run.evaluations]
        if (low := min(values)) == (high := max(values)):
            worse = low + (1 if metric.lower_is_better else -1)
            return Scale(worse, low, "every evaluation is equal, and counts as 1")
        given = Scale(low, high, "lowest and highest evaluation of these runs")
    return Scale(given.high, given.low, given.source) if metric.lower_is_better else given
