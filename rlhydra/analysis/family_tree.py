"""A population's figure: who copied whom, and the scores and values along the way."""

from collections.abc import Callable, Iterator
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlhydra.analysis import drawing
from rlhydra.runs.population import Member, Population

_WINNER = drawing.look(1) | {"linestyle": "-", "zorder": 3}
_OTHER: dict[str, Any] = {"color": "0.65", "marker": ".", "linewidth": 0.8}
Height = Callable[[int, Member], float | None]  # of a member, given with its number


def family_tree(population: Population, against: str) -> Figure:
    """Of the generations that have ended. A point is a member at the end of one."""
    heights: dict[str, Height] = {
        "Member": lambda at, _: at,
        population.metric: lambda _, m: m.score,
    }
    for key in population.generations[0][0].values:
        heights[key] = lambda _, member, key=key: member.values[key]  # type: ignore[misc]
    legend = {"Others": _OTHER} | (
        {} if population.winner is None else {"The winner's lineage": _WINNER}
    )
    figure, panels = drawing.panels(len(heights), list(legend.items()))
    for axes, (name, height) in zip(panels, heights.items(), strict=True):
        for places, values, won in _branches(population, height):
            axes.plot(places, values, **(_WINNER if won else _OTHER))
        axes.set(xlabel=against, ylabel=name)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[0].yaxis.set_major_locator(MaxNLocator(integer=True))
    for axes in panels[2:]:
        drawing.take_logs_if_wide(axes, "y", *axes.dataLim.intervaly)
    return figure


def _branches(
    population: Population, height: Height
) -> Iterator[tuple[list[int], list[float], bool]]:
    """From each member's parent to itself."""
    generations = [g for g in population.generations if g[0].progress is not None]
    lineage = [] if population.winner is None else population.lineage(population.winner)
    for number, members in enumerate(generations):
        end = max(member.progress or 0 for member in members)
        for at, member in enumerate(members):
            points = [(end, height(at, member))]
            if number:
                parent = generations[number - 1][member.parent]
                points.insert(0, (parent.progress or 0, height(member.parent, parent)))
            known = [(place, value) for place, value in points if value is not None]
            yield [p for p, _ in known], [v for _, v in known], lineage[number:][:1] == [at]
