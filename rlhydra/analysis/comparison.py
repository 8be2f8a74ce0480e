"""The numbers of a report: groups compared within environments and across them."""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rlhydra.analysis import statistics
from rlhydra.analysis.claims import BEST, Judge, Pair, Verdict
from rlhydra.analysis.grouping import (
    INPUTS,
    Group,
    agents,
    chosen_keys,
    grouped_by,
    imported_groups,
    make_groups,
    mark_duplicates,
    mark_variants,
    split_by_variant,
    varying_keys,
    with_looks,
)
from rlhydra.analysis.results import RETURN, Result, end_apart
from rlhydra.analysis.scales import Scale
from rlhydra.analysis.spec import GroupStyle, Metric
from rlhydra.analysis.statistics import Estimate

AGGREGATES = {
    "iqm": statistics.interquartile_mean,
    "median": statistics.median,
    "mean": statistics.mean,
}
MAX_DRAWN = 8  # groups that one figure can tell apart
_MAX_FOR_ALL_PAIRS = 5
_CURVE_POINTS = 200


class Comparison:
    """By one metric. Normalised scores rise as it gets better.

    `metrics` is how many of these the report has. Seeds whose data or code differ are pooled only
    if `allow` says so.
    """

    def __init__(
        self,
        results: Sequence[Result],
        group_by: Sequence[str] | None,
        references: Mapping[str, Scale],
        metric: Metric | None = None,
        looks: Mapping[str, GroupStyle] | None = None,
        metrics: int = 1,
        allow: Collection[str] = (),
    ) -> None:
        self.metric = metric or Metric(RETURN)
        measured = [result.measured_by(self.metric.name) for result in results]
        self.results = [result for result in measured if not result.imported]
        readable = [result for result in self.results if result.settings]
        self.varying = varying_keys(readable)
        self.keys = self.varying if group_by is None else chosen_keys(readable, group_by)
        groups = make_groups(readable, self.keys)
        self.kept_apart = {one for group in groups for one in mark_variants(group.runs, allow)}
        if self.kept_apart:
            self.keys, groups = [*self.keys, INPUTS], split_by_variant(groups)
        mark_duplicates(readable, self.varying)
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
        self._judge = Judge(
            self.metric.lower_is_better, () if group_by is None else self.keys, metrics
        )

    def normalized(self, group: Group) -> list[np.ndarray]:
        return [
            (group.scores(env) - low) / (high - low) for env, (low, high, _) in self.scales.items()
        ]

    @functools.cached_property
    def aggregates(self) -> dict[Group, dict[str, Estimate]]:
        return {
            group: {name: f(*self.normalized(group)) for name, f in AGGREGATES.items()}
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
    def improvements(self) -> dict[Pair, Estimate]:
        """Every pair, or among many groups the best against each of the others."""
        pairs = list(itertools.combinations(self.ranked, 2))
        if len(self.ranked) > _MAX_FOR_ALL_PAIRS:
            pairs = pairs[: len(self.ranked) - 1]
        return {pair: statistics.improvement(*map(self.normalized, pair)) for pair in pairs}

    @functools.cached_property
    def verdicts(self) -> dict[Pair, Verdict]:
        chances = {pair: found.value for pair, found in self.improvements.items()}
        return self._judge.pairs(chances, list(self.scales), len(self.complete))

    @functools.cached_property
    def leads(self) -> dict[str, Verdict]:
        """Of the group with the best mean, on each task that has several."""
        rankings = {env: self._ranking(env) for env in self.scales}
        return self._judge.leaders({env: some for env, some in rankings.items() if len(some) > 1})

    def clear_best(self, env: str) -> Group | None:
        clear = env in self.leads and self.leads[env].words == BEST
        return self._ranking(env)[0] if clear else None

    @functools.cached_property
    def steps_differ(self) -> bool:
        """Whether some task has scores from different amounts of training."""
        counted = (run for group in self.groups for run in group.runs if run.counts)
        return any(map(end_apart, grouped_by(counted, lambda run: run.env)))

    def profile(self, group: Group) -> tuple[np.ndarray, Estimate]:
        scores = np.concatenate([s for other in self.complete for s in self.normalized(other)])
        low, high = scores.min(), scores.max()
        margin = 0.05 * (high - low or 1)
        thresholds = np.linspace(low - margin, high + margin, _CURVE_POINTS)
        return thresholds, statistics.share_above(thresholds, *self.normalized(group))

    def _final(self, group: Group, env: str) -> Estimate:
        return statistics.mean(group.scores(env))

    def _ranking(self, env: str) -> list[Group]:
        sign = 1 if self.metric.lower_is_better else -1
        groups = [group for group in self.groups if group.counted(env)]
        return sorted(groups, key=lambda group: sign * self.final(group, env).value)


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
        return places.mean(keepdims=True), statistics.mean(scores[None])
    places = np.unique(np.concatenate([track[:, 0] for track in tracks]).clip(start, end))
    if len(places) > _CURVE_POINTS:
        places = np.linspace(start, end, _CURVE_POINTS)
    values = np.array([np.interp(places, *track.T) for track in tracks]).T
    return places, statistics.mean(values)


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
