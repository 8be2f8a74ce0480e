"""The final score over two swept numbers."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from rlhydra.analysis import drawing
from rlhydra.analysis.comparison import Comparison
from rlhydra.analysis.grouping import Group, grouped_by, label
from rlhydra.analysis.tables import readable

_MAX_MAPS = 3
_MAX_PANELS = 12
_MAX_VALUES = 20  # along a side; a random search has more, and would fill only a diagonal
_MAX_WRITTEN = 6


def heat_maps(comparison: Comparison) -> Iterator[tuple[str, str, Figure]]:
    """For pairs of keys. A panel has one environment and one value of each other key."""
    groups = [group for group in comparison.groups if not group.imported]
    numeric = [key for key in comparison.keys if 1 < len(_values(groups, key)) <= _MAX_VALUES]
    for x, y in itertools.islice(itertools.combinations(numeric, 2), _MAX_MAPS):
        others = [key for key in comparison.keys if key not in (x, y)]
        placed = [group for group in groups if _values([group], x) and _values([group], y)]
        parts = grouped_by(placed, lambda group, others=others: label(group.values, others))  # type: ignore[misc]
        cells = [(env, part) for env in comparison.scales for part in parts]
        if 0 < len(cells) <= _MAX_PANELS:
            yield x, y, _figure(comparison, x, y, others, cells)


def _values(groups: list[Group], key: str) -> list[float]:
    values = (group.values[key] for group in groups)
    return sorted(
        {value for value in values if type(value) in (int, float) and math.isfinite(value)}
    )


def _figure(
    comparison: Comparison, x: str, y: str, others: list[str], cells: list[tuple[str, list[Group]]]
) -> Figure:
    figure, panels = drawing.panels(len(cells), [], columns=min(2, len(cells)))
    colours = "viridis_r" if comparison.lower_is_better else "viridis"  # bright is good
    for axes, (env, groups) in zip(panels, cells, strict=True):
        across, up = _values(groups, x), _values(groups, y)
        scores = np.full((len(up), len(across)), np.nan)
        for group in (group for group in groups if group.counted(env)):
            place = up.index(group.values[y]), across.index(group.values[x])
            scores[place] = comparison.final(group, env).value
        image = axes.imshow(scores, colours, origin="lower", aspect="auto")
        figure.colorbar(image, ax=axes, label=comparison.title)
        for row, column in np.argwhere(~np.isnan(scores)) if len(across) <= _MAX_WRITTEN else ():
            bright = sum(image.to_rgba(scores[row, column])[:3]) > 1.3
            text, ink = readable(scores[row, column]), "black" if bright else "white"
            axes.text(column, row, text, ha="center", va="center", color=ink, fontsize=7)
        slant = 45 * (len(across) > _MAX_WRITTEN)
        axes.set_xticks(range(len(across)), [f"{value:.3g}" for value in across], rotation=slant)
        axes.set_yticks(range(len(up)), [f"{value:.3g}" for value in up])
        title = ", ".join(filter(None, [env, label(groups[0].values, others)]))
        axes.set(title=title, xlabel=x, ylabel=y)
        axes.grid(False)
    return figure
