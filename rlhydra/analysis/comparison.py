"""The numbers of a report: groups compared within environments and across them."""

import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rlhydra.analysis import statistics
from rlhydra.analysis.claims import BEST, Judge, Pair, Verdict
from rlhydra.analysis.grouping import (
    INPUTS,
    Group,
    agents,
    as_text,
    chosen_keys,
    grouped_by,
    imported_groups,
    label,
    make_groups,
    mark_duplicates,
    mark_variants,
    split_by_conditions,
    split_by_variant,
    varying_keys,
    with_looks,
)
from rlhydra.analysis.results import RETURN, Result, end_apart
from rlhydra.analysis.scales import Scale
from rlhydra.analysis.spec import GroupStyle, Metric
from rlhydra.analysis.statistics import Estimate
from rlhydra.errors import ConfigError
from rlhydra.runs.scores import Score, Window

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
        score: Score | None = None,
    ) -> None:
        self.metric, self.score = metric or Metric(RETURN), score or Score()
        self.lower_is_better = self.metric.lower_is_better or self.score.kind == "steps_to"
        measured = [result.measured_by(self.metric.name) for result in results]
        self.windows = _score(measured, self.score, self.metric)
        self.conditions = list(measured[0].conditions or ()) if measured else []
        self.results = [result for result in measured if not result.imported]
        readable = [result for result in self.results if result.settings]
        self.varying = varying_keys(readable)
        self.keys = self.varying if group_by is None else chosen_keys(readable, group_by)
        self.keys = [key for key in self.keys if key not in self.conditions]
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
        self.methods, self._chosen = with_looks(groups, looks or {}), len(looks or ())
        self.groups = self.methods
        if self.conditions:
            self.keys = [*self.keys, *self.conditions]
            self.groups = split_by_conditions(self.methods, self.conditions)
        self.named = {group.name: group for group in (*self.methods, *self.groups)}
        self.envs = sorted({result.env for result in readable})
        ranked = (run for group in self.groups if group.is_ranked for run in group.runs)
        counted = grouped_by((run for run in ranked if run.counts), lambda run: run.env)
        self.scales = {
            runs[0].env: self._scale(runs, references.get(runs[0].env))
            for runs in sorted(counted, key=lambda runs: runs[0].env)
        }
        # Only groups with a score in every environment can be compared across them.
        self.complete = [
            g for g in self.groups if counted and g.is_ranked and all(map(g.counted, self.scales))
        ]
        self.populations = {r.path.parent: r.population for r in results if r.population}
        self.final = functools.cache(self._final)
        self._judge = Judge(self.lower_is_better, () if group_by is None else self.keys, metrics)

    @property
    def title(self) -> str:
        """Of its scores."""
        title, goal = self.metric.title, self.score.goal
        words = {
            "auc": f"{title}, mean over the shared steps",
            "steps_to": f"Steps until {title} reaches {goal:g}",
        }
        return words.get(self.score.kind, title)

    def misses(self, group: Group, env: str) -> int:
        """How many of its runs never reach the score's goal."""
        if self.score.kind != "steps_to":
            return 0
        falling = self.metric.lower_is_better
        return sum(not self.score.reached(r.curve[:, 1], falling).any() for r in group.counted(env))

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
        ranked = [group.method or group for group in self.ranked]
        best = list(dict.fromkeys([*self.methods[: self._chosen], *ranked, *self.methods]))
        return [group for group in self.methods if group in best[:MAX_DRAWN]]

    @functools.cached_property
    def improvements(self) -> dict[Pair, Estimate]:
        """Every pair, or among many groups the best against each of the others."""
        pairs = []
        for rivals in self._rivals(self.ranked):
            own = list(itertools.combinations(rivals, 2))
            pairs += own[: len(rivals) - 1] if len(rivals) > _MAX_FOR_ALL_PAIRS else own
        return {pair: statistics.improvement(*map(self.normalized, pair)) for pair in pairs}

    @functools.cached_property
    def verdicts(self) -> dict[Pair, Verdict]:
        chances = {pair: found.value for pair, found in self.improvements.items()}
        family = sum(math.comb(len(rivals), 2) for rivals in self._rivals(self.complete))
        return self._judge.pairs(chances, list(self.scales), family)

    @functools.cached_property
    def leads(self) -> dict[str, Verdict]:
        """Of the group with the best mean, on each task that has several."""
        return self._judge.leaders(self._contests)

    def is_clearly_best(self, group: Group, env: str) -> bool:
        return (env, group) in self._winners

    @functools.cached_property
    def _winners(self) -> set[tuple[str, Group]]:
        clear = (self._contests[name] for name, lead in self.leads.items() if lead.words == BEST)
        return {(env, ranking[0]) for env, ranking in clear}

    @functools.cached_property
    def _contests(self) -> dict[str, tuple[str, list[Group]]]:
        """Each task, under each of an evaluation's values, with its groups from the best on."""
        return {
            ", ".join(filter(None, [env, label(rivals[0].values, self.conditions)])): (env, rivals)
            for env in self.scales
            for rivals in self._rivals(self._ranking(env))
            if len(rivals) > 1
        }

    def _rivals(self, groups: Sequence[Group]) -> list[list[Group]]:
        return grouped_by(groups, lambda g: as_text([g.values[key] for key in self.conditions]))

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
        sign = 1 if self.lower_is_better else -1
        groups = [group for group in self.groups if group.counted(env) and group.is_ranked]
        return sorted(groups, key=lambda group: sign * self.final(group, env).value)

    def _scale(self, runs: Sequence[Result], given: Scale | None) -> Scale:
        if self.score.kind == "steps_to":
            return Scale(
                self.windows[runs[0].env].horizon or 1, 0, "the most steps that count, and none"
            )
        return _scale(runs, given, self.metric)


def _score(results: Sequence[Result], score: Score, metric: Metric) -> dict[str, Window]:
    """Gives each its score. Returns each task's window, unless the scores are the last values."""
    windows = {}
    counted = (result for result in results if result.counts and score.kind != "final")
    for runs in grouped_by(counted, lambda run: run.env):
        curves, env = [run.curve for run in runs], runs[0].env
        unreached = [not score.reached(own[:, 1], metric.lower_is_better).any() for own in curves]
        window = windows[env] = Window.of([(own[0, 0], own[-1, 0]) for own in curves], unreached)
        if len({run.unit for run in runs}) > 1:
            raise ConfigError(
                f"score={score.kind}: some runs on {env} count steps, and some updates"
            )
        if score.kind == "auc" and window.start >= window.end:
            raise ConfigError(
                f"score=auc: the curves on {env} share no stretch. One begins at step "
                f"{window.start:,.0f}, and one ends at {window.end:,.0f}. Lower eval.every."
            )
        for run, own in zip(runs, curves, strict=True):
            run.scored = score.of(own, window, metric.lower_is_better)
    return windows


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
