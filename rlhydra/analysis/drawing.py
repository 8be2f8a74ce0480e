"""The look of figures: a paper's width, embedded fonts, and colours that everyone tells apart."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator
from matplotlib.transforms import ScaledTranslation

from rlhydra.analysis.statistics import Estimate

STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "0.9",
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # venues refuse Type 3 fonts
    "savefig.dpi": 200,
    "text.parse_math": False,  # a $ in a user's value is a dollar
}
WIDTH = 6.75  # inches, the text of a two-column paper
_PANEL_HEIGHT = 2.3
_LEGEND_LINE_HEIGHT = 0.18
_LEGEND_CHARACTERS = 110  # that fit across WIDTH
# Okabe and Ito's palette. Dashes and markers repeat the distinction for grey print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "osD^vP<X"


def look(index: int, color: str = "auto") -> dict[str, Any]:
    return {
        "color": _COLOURS[index % len(_COLOURS)] if color == "auto" else color,
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
    }


def panels(
    count: int,
    legend: Sequence[tuple[str, dict[str, Any]]],
    columns: int | None = None,
    width: float | None = None,
) -> tuple[Figure, list[Axes]]:
    """A grid of axes above a legend of labels and their looks."""
    columns = columns or (2 if count == 4 else min(count, 3))
    height = min(_PANEL_HEIGHT, 0.45 + 0.5 * width / columns) if width else _PANEL_HEIGHT
    rows, width = math.ceil(count / columns), width or (WIDTH if count > 1 else 0.65 * WIDTH)
    characters = int(_LEGEND_CHARACTERS * width / WIDTH)
    labels = [textwrap.fill(text, max(10, characters - 10)) for text, _ in legend]
    across = max(1, characters // (max(map(len, labels), default=0) + 8))
    lines = math.ceil(sum(text.count("\n") + 1 for text in labels) / across)
    figure = Figure((width, rows * height + lines * _LEGEND_LINE_HEIGHT), layout="constrained")
    if legend:
        handles = [Line2D([], [], **style) for _, style in legend]
        figure.legend(handles, labels, loc="outside lower center", ncols=across, handlelength=2.8)
    return figure, [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def band(axes: Axes, places: np.ndarray, found: Estimate, style: dict[str, Any]) -> None:
    if len(places) == 1:
        bars(axes, places, [Estimate(*(None if x is None else x[0] for x in found))], style)
        return
    axes.plot(places, found.value, **style, markevery=[-1])
    if found.low is not None:
        axes.fill_between(places, found.low, found.high, color=style["color"], alpha=0.2, lw=0)


def bars(
    axes: Axes,
    places: Iterable[Any],
    found: list[Estimate],
    style: dict[str, Any],
    aside: float = 0,
) -> None:
    """The bars stand so many points `aside`, so that those of several lines can be told apart."""
    axes.plot(list(places), [point.value for point in found], **style)
    for place, point in zip(places, found, strict=True):
        if point.low is not None:
            bar = axes.vlines(place, point.low, point.high, color=style["color"], lw=1)
            bar.set_transform(
                axes.transData + ScaledTranslation(aside / 72, 0, axes.figure.dpi_scale_trans)
            )


def interval_rows(axes: Axes, rows: list[tuple[str, Estimate, dict[str, Any]]]) -> None:
    """One labelled estimate below the other."""
    for at, (_, found, style) in enumerate(rows):
        if found.low is not None:
            axes.barh(at, found.high - found.low, 0.55, found.low, color=style["color"], alpha=0.6)
        axes.plot(found.value, at, color="black", marker="|", markersize=11, markeredgewidth=1.4)
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(rows)), [textwrap.fill(text, 45) for text, _, _ in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.grid(False, axis="y")
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def interval_height(labels: Iterable[str]) -> float:
    lines = [len(textwrap.wrap(text, 45)) for text in labels]
    return 0.75 + len(lines) * (0.16 + 0.12 * max(lines))


def take_logs_if_wide(axes: Axes, side: str, low: float, high: float) -> None:
    """With plain labels on that side, x or y: the usual ones are formulas, which we turn off."""
    if 0 < 8 * low <= high:
        axes.set(**{f"{side}scale": "log"})
        axis = axes.xaxis if side == "x" else axes.yaxis
        axis.set_major_locator(LogLocator(subs=(1, 3) if high < 100 * low else (1,)))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter("{x:g}")
