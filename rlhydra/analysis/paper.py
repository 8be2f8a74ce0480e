"""The figure and the table that go into a paper: every metric on every task."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes

from rlhydra.analysis import drawing
from rlhydra.analysis.comparison import Comparison
from rlhydra.analysis.figures import INTERVALS, Plot, Series, draw_curves, draw_score_by, looks_of
from rlhydra.analysis.grouping import Group, label
from rlhydra.analysis.study import Study
from rlhydra.analysis.tables import Score, Table, steps_behind

_NARROWEST_PANEL = 1.6  # inches
_LINE_DASHES = ((0, (6, 3)), (0, (1, 2)), (0, (6, 2, 1, 2)))


def paper_plot(study: Study) -> Plot:
    spec, looks = study.spec, looks_of(study.first)
    labels = list(dict.fromkeys(line.label for line in spec.lines))
    lines = {
        label: {"color": "0.35", "linewidth": 0.9, "linestyle": _LINE_DASHES[at % 3]}
        for at, label in enumerate(labels)
    }
    legend = [(group.label, style) for group, style in looks.items()]
    legend += [(f"{label} (imported)", style) for label, style in lines.items()]
    count, fitting = len(study.envs), max(1, int(spec.inches // _NARROWEST_PANEL))
    rows = math.ceil(count / fitting)  # for each metric
    columns = math.ceil(count / rows)
    if count == 1:
        columns = min(len(study.comparisons), fitting)
    places = rows * columns if count > 1 else 1
    figure, panels = drawing.panels(len(study.comparisons) * places, legend, columns, spec.inches)
    styles = {group.name: style for group, style in looks.items()}
    for at, comparison in enumerate(study.comparisons):
        own = panels[at * places : (at + 1) * places]
        for column, (axes, env) in enumerate(zip(own, study.envs, strict=False)):
            _panel(axes, study, comparison, env, styles, lines)
            if column % columns:
                axes.set_ylabel("")
        for axes in own[count:]:
            axes.remove()
    return Plot("paper_figure", "paper", _caption(study), figure)


def paper_tables(study: Study) -> tuple[Table, Table]:
    """For people, and with every digit for programs."""
    shown, exact = [], []
    with_steps = any(comparison.steps_differ for comparison in study.comparisons)
    with_failures = any(result.status == "failed" for result in study.first.results)
    with_goal = study.first.score.kind == "steps_to"
    for env, group in itertools.product(study.envs, study.first.groups):
        scores, failed = list(_scores(study, group.name, env)), group.failures(env)
        runs = [comparison.named[group.name].counted(env) for comparison in study.comparisons]
        if any(runs) or failed:
            seeds = " / ".join(dict.fromkeys(str(score.seeds) for score in scores))
            seeds += f" ({failed} more failed)" * bool(failed)
            steps = " / ".join(dict.fromkeys(map(steps_behind, filter(None, runs))))
            cells = [score if score.seeds else None for score in scores]
            shown.append([study.task_label(env), group.label, seeds, *[steps] * with_steps, *cells])
        for comparison, score, own in zip(study.comparisons, scores, runs, strict=True):
            if score.seeds:
                row = [env, group.label, comparison.metric.name, *score[:4], int(score.best)]
                exact.append(
                    row
                    + [steps_behind(own)] * with_steps
                    + [failed] * with_failures
                    + [score.misses] * with_goal
                )
    titles = [c.title + " (lower is better)" * c.lower_is_better for c in study.comparisons]
    columns = ["task", "method", "metric", "seeds", "mean", "ci_low", "ci_high", "best"]
    columns += ["steps"] * with_steps + ["failed"] * with_failures + ["never_reached"] * with_goal
    heads = ["Task", "Method", "Seeds", *["Steps"] * with_steps, *titles]
    return Table(heads, shown), Table(columns, exact)


def _scores(study: Study, name: str, env: str) -> Iterator[Score]:
    for comparison in study.comparisons:
        if seeds := len((group := comparison.named[name]).counted(env)):
            marks = comparison.is_clearly_best(group, env), comparison.misses(group, env)
            yield Score(seeds, *comparison.final(group, env), *marks)
        else:
            yield Score(0, None, None, None, False)


def _panel(
    axes: Axes,
    study: Study,
    comparison: Comparison,
    env: str,
    styles: dict[str, dict[str, Any]],
    lines: dict[str, dict[str, Any]],
) -> None:
    spec, metric = study.spec, comparison.metric
    looks = {comparison.named[name]: style for name, style in styles.items()}
    units = {run.unit for group in looks for run in group.counted(env)}
    # Steps and updates cannot share an axis, but every run counts its updates.
    against = spec.x if spec.x != "steps" else units.pop() if len(units) == 1 else "updates"
    if comparison.conditions:
        divisor = 1
        draw_score_by(axes, comparison, comparison.conditions[0], env, _series(comparison, looks))
    else:
        divisor = draw_curves(axes, looks, env, against, metric.title, spec.smoothing)
    for line in spec.lines:
        here = not line.task or spec.task(line.task) == env
        if here and (line.metric or study.first.metric.name) == metric.name:
            axes.axhline(line.value, **lines[line.label])
    axes.set_title(study.task_label(env))
    if metric.limits:
        margin = 0.03 * (metric.limits[1] - metric.limits[0])  # so that a curve at a limit shows
        axes.set_ylim(metric.limits[0] - margin, metric.limits[1] + margin)
    if spec.x_limits:
        axes.set_xlim(*(limit / divisor for limit in spec.x_limits))


def _series(comparison: Comparison, looks: dict[Group, dict[str, Any]]) -> list[Series]:
    """Each method's scores along an evaluation's first key, at the first value of any other."""
    first, others = comparison.groups[0].values, comparison.conditions[1:]
    shown = [g for g in comparison.groups if all(g.values[key] == first[key] for key in others)]
    return [([g for g in shown if g.method is method], style) for method, style in looks.items()]


def _caption(study: Study) -> str:
    counts = {
        len(runs)
        for comparison in study.comparisons
        for group in study.first.groups
        if (group.method or group) in study.first.drawn
        for env in study.envs
        if (runs := comparison.named[group.name].counted(env))
    }
    seeds = " to ".join(dict.fromkeys(map(str, (min(counts), max(counts)))))
    smoothing = study.spec.smoothing
    smoothed = f" Each run is smoothed over {smoothing} points." if smoothing > 1 else ""
    first = study.first
    marks, fixed = (
        "Bars" if first.conditions else "Bands",
        label(first.groups[0].values, first.conditions[1:]),
    )
    at = f", at {fixed}" * bool(fixed)
    return f"Means over {seeds} seed{'s' * (seeds != '1')}{at}. {marks} are {INTERVALS}.{smoothed}"
