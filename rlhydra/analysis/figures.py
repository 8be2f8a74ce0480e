"""A report's figures."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlhydra.analysis import drawing
from rlhydra.analysis.comparison import AGGREGATES, MAX_DRAWN, Comparison, curve
from rlhydra.analysis.family_tree import family_tree
from rlhydra.analysis.grouping import Group, as_text, grouped_by, label, sort_key
from rlhydra.analysis.heat_map import heat_maps
from rlhydra.analysis.results import Result
from rlhydra.runs.costs import COST

_UNITS = {"env_steps": "Environment steps", "updates": "Gradient updates"}
_TIME_UNITS = ((7200, 3600, "hours"), (180, 60, "minutes"), (0, 1, "seconds"))
_AGGREGATE_TITLES = {"iqm": "Interquartile mean", "median": "Median", "mean": "Mean"}
_MAX_TICKS = 8
INTERVALS = "95% confidence intervals over seeds"
Series = tuple[list[Group], dict[str, Any]]  # groups that a line joins, and its look


class Plot(NamedTuple):
    name: str  # the stem of its files
    section: str
    caption: str
    figure: Figure


def looks_of(comparison: Comparison) -> dict[Group, dict[str, Any]]:
    """Where there are few enough, a group looks the same under every metric."""
    return {group: drawing.look(at, group.color) for at, group in enumerate(comparison.drawn)}


def stems(names: Sequence[str]) -> list[str]:
    """Distinct, and safe in a file's name."""
    safe = [re.sub(r"[^A-Za-z0-9_]+", "_", name)[:100] for name in names]
    return [stem + f"_{at}" * (safe.count(stem) > 1) for at, stem in enumerate(safe)]


def make_plots(comparison: Comparison, smoothing: int = 1, first: bool = True) -> Iterator[Plot]:
    """Call, and save the figures, under `drawing.STYLE`. The `first` gets the family trees."""
    looks, title = looks_of(comparison), comparison.metric.title
    has_curves = all(result.conditions is None for result in comparison.results)
    for name, clock in (("curves_steps", False), ("curves_time", True)) if has_curves else ():
        timed = {group: style for group, style in looks.items() if not (clock and group.imported)}
        if any(run.counts for group in timed for run in group.runs):
            against = "wall time, without start-up and lost work" if clock else "steps"
            caption = f"{title}: its mean against {against}. Bands are {INTERVALS}."
            caption += f" Each run is smoothed over {smoothing} points." * (smoothing > 1)
            yield Plot(name, "curves", caption, _curves(timed, clock, title, smoothing))
    if complete := {group: looks[group] for group in comparison.ranked if group in looks}:
        caption = f"Normalised scores, with {INTERVALS}, stratified by environment."
        yield Plot("aggregates", "across", caption, _aggregates(comparison, complete))
        caption = "The share of runs whose normalised score is above each threshold."
        yield Plot("profiles", "across", caption, _profiles(comparison, complete))
    if len(complete) > 1:
        caption = "The chance that a run of X beats a run of Y on a random environment."
        yield Plot("improvement", "across", caption, _improvement(comparison, complete))
    swept = [key for key in comparison.keys if key != "agent" and comparison.scales]
    for key, stem in zip(swept, stems(swept), strict=True):
        caption = f"Mean score against {key}: a point for each group, with {INTERVALS}."
        yield Plot(f"score_by_{stem}", "keys", caption, _score_by(comparison, key))
    for at, (x, y, figure) in enumerate(heat_maps(comparison)):
        caption = f"Mean score over {x} and {y}. The summary has the seeds and intervals."
        yield Plot("heat_map" + f"_{at}" * bool(at), "keys", caption, figure)
    for at, (path, population) in enumerate(comparison.populations.items() if first else ()):
        caption = (
            f"The family tree of {path.name}. Each line leads from a member's parent to itself."
        )
        figure = family_tree(population, _UNITS[population.unit])
        yield Plot("family_tree" + (f"_{at}" if at else ""), "populations", caption, figure)
    if unfinished := [r for r in comparison.results if r.score is None and r.evaluations]:
        caption = "Each unfinished or failed run so far. None of these enters any statistic."
        yield Plot("unfinished", "left_out", caption, _unfinished(unfinished, looks, title))


def draw_curves(
    axes: Axes,
    looks: dict[Group, dict[str, Any]],
    env: str,
    against: str,
    title: str,
    smoothing: int,
    unit: str | None = None,
) -> int:
    """Against a column of the rows; returns how much of that one unit of the axis is.

    With a `unit`, it draws only the runs whose budget is in that.
    """
    curves = []
    for group, style in looks.items():
        runs = [r for r in group.counted(env) if unit in (None, r.unit) and against in r.rows[0]]
        if runs:
            curves.append((curve(runs, against, smoothing), style))
    divisor, name = 1, _UNITS.get(against)
    if against == "seconds":
        longest = max((places[-1] for (places, _), _ in curves), default=0)
        _, divisor, word = next(entry for entry in _TIME_UNITS if longest >= entry[0])
        name = f"Wall time ({word})"
    for (places, found), style in curves:
        drawing.band(axes, places / divisor, found, style)
    costly = (r for group in looks for r in group.counted(env) if r.metric in (COST, "train/cost"))
    for limit in sorted({run.cost_limit for run in costly if run.cost_limit is not None}):
        axes.axhline(limit, color="0.2", linewidth=0.8, linestyle="--")
        place = {"xycoords": ("axes fraction", "data"), "ha": "right", "va": "bottom"}
        axes.annotate(f"limit {limit:g}", (0.99, limit), fontsize="small", **place)  # type: ignore[arg-type]
    _label_curves(axes, env, str(name), title, steps=against != "seconds")
    return divisor


def _curves(looks: dict[Group, dict[str, Any]], clock: bool, title: str, smoothing: int) -> Figure:
    counted = [run for group in looks for run in group.runs if run.counts]
    # Steps and updates cannot share an axis.
    tasks = sorted({(run.env, "seconds" if clock else run.unit) for run in counted})
    legend = [(g.label, style) for g, style in looks.items() if any(run.counts for run in g.runs)]
    figure, panels = drawing.panels(len(tasks), legend)
    for axes, (env, against) in zip(panels, tasks, strict=True):
        draw_curves(axes, looks, env, against, title, smoothing, None if clock else against)
    return figure


def _unfinished(runs: Sequence[Result], looks: dict[Group, dict[str, Any]], title: str) -> Figure:
    owners = {id(run): group for group in looks for run in group.runs}
    shown = {owners[id(run)] for run in runs if id(run) in owners}
    tasks = grouped_by(runs, lambda run: (run.env, run.unit))
    figure, panels = drawing.panels(len(tasks), [(g.label, looks[g]) for g in looks if g in shown])
    for axes, alike in zip(panels, tasks, strict=True):
        for run in alike:
            style = looks[owners[id(run)]] if id(run) in owners else {"color": "0.8", "marker": "."}
            drawing.band(axes, *curve([run], run.unit), style)
        _label_curves(axes, alike[0].env, _UNITS[alike[0].unit], title, steps=True)
    return figure


def _label_curves(axes: Axes, env: str, against: str, title: str, steps: bool) -> None:
    axes.set(title=env, xlabel=against, ylabel=title)
    if axes.dataLim.x0 < 0:
        axes.axvline(0, color="0.4", linewidth=0.8, linestyle=":")
        axes.set_xlabel(f"{against} (below 0: offline updates)")
    else:
        axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    if steps:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _aggregates(comparison: Comparison, looks: dict[Group, dict[str, Any]]) -> Figure:
    height = drawing.interval_height(group.label for group in looks)
    figure = Figure((drawing.WIDTH, height), layout="constrained")
    for axes, name in zip(figure.subplots(1, 3, sharey=True), AGGREGATES, strict=True):
        rows = [(g.label, comparison.aggregates[g][name], style) for g, style in looks.items()]
        drawing.interval_rows(axes, rows)
        axes.set(title=_AGGREGATE_TITLES[name], xlabel="Normalised score")
        axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def _profiles(comparison: Comparison, looks: dict[Group, dict[str, Any]]) -> Figure:
    lines = {group: style | {"marker": ""} for group, style in looks.items()}
    figure, [axes] = drawing.panels(1, [(group.label, style) for group, style in lines.items()])
    for group, style in lines.items():
        drawing.band(axes, *comparison.profile(group), style)
    axes.set(xlabel="Normalised score τ", ylabel="Share of runs with score > τ", ylim=(-0.02, 1.02))
    return figure


def _improvement(comparison: Comparison, looks: dict[Group, dict[str, Any]]) -> Figure:
    rows = [
        (f"{x.label}  vs  {y.label}", found, looks[x])
        for (x, y), found in comparison.improvements.items()
        if x in looks and y in looks
    ]
    labels = [text for text, _, _ in rows]
    width = drawing.WIDTH * (1 if max(map(len, labels)) > 20 else 0.65)
    figure = Figure((width, drawing.interval_height(labels)), layout="constrained")
    axes = figure.add_subplot()
    drawing.interval_rows(axes, rows)
    axes.axvline(0.5, color="0.4", linewidth=0.8, linestyle=":")
    axes.set(xlabel="Probability of improvement, P(X > Y)", ylabel="X vs Y", xlim=(-0.02, 1.02))
    return figure


def _score_by(comparison: Comparison, key: str) -> Figure:
    """Lines join the groups that differ in this key alone."""
    groups = [group for group in comparison.groups if group.values[key] != ""]
    others = [other for other in comparison.keys if other != key]
    series = grouped_by(groups, lambda group: label(group.values, others))
    joined = len(series) <= MAX_DRAWN
    if not joined:
        others = [other for other in others if other == "agent"]
        series = grouped_by(groups, lambda group: label(group.values, others))
    styles = [drawing.look(at) | ({} if joined else {"linestyle": ""}) for at in range(len(series))]
    legend = [(label(line[0].values, others), s) for line, s in zip(series, styles, strict=True)]
    figure, panels = drawing.panels(len(comparison.scales), legend if others else [])
    for axes, env in zip(panels, comparison.scales, strict=True):
        draw_score_by(axes, comparison, key, env, list(zip(series, styles, strict=True)))
    return figure


def draw_score_by(
    axes: Axes, comparison: Comparison, key: str, env: str, series: Sequence[Series]
) -> None:
    every = {as_text(g.values[key]): g.values[key] for line, _ in series for g in line}
    values = sorted(every.values(), key=sort_key)
    numeric = all(type(value) in (int, float) and np.isfinite(value) for value in values)
    places = {as_text(value): value if numeric else at for at, value in enumerate(values)}
    if numeric and key not in comparison.conditions:  # those are rather physical quantities
        drawing.take_logs_if_wide(axes, "x", values[0], values[-1])
    for at, (line, style) in enumerate(series):
        scored = [group for group in line if group.counted(env)]
        scored.sort(key=lambda group: sort_key(group.values[key]))
        found = [comparison.final(group, env) for group in scored]
        aside = 1.5 * (at - (len(series) - 1) / 2) * (len(series) <= MAX_DRAWN)
        drawing.bars(axes, [places[as_text(g.values[key])] for g in scored], found, style, aside)
    if not numeric or len(values) <= _MAX_TICKS:
        texts = [f"{value:.3g}" if numeric else as_text(value)[:30] for value in values]
        slant = 30 if len("".join(texts)) > 24 else 0
        anchor = "right" if slant else "center"
        axes.set_xticks(list(places.values()), texts, rotation=slant, ha=anchor)
    is_last = comparison.score.kind == "final" and not comparison.conditions
    axes.set(title=env, xlabel=key, ylabel=comparison.title + ", final" * is_last)
