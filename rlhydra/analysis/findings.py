"""A report's part on what looks wrong in its runs."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.ticker import EngFormatter

from rlhydra.analysis import drawing
from rlhydra.analysis.diagnosis import Finding, diagnosis
from rlhydra.analysis.figures import Plot
from rlhydra.analysis.grouping import grouped_by
from rlhydra.analysis.results import Result
from rlhydra.system.listing import first_few

_MOST_NAMED = 8


class Shared(NamedTuple):
    """One kind of finding, in the words and curves of the first run that has it."""

    runs: str
    finding: Finding
    plot: Plot | None


def shared_findings(results: Sequence[Result]) -> list[Shared]:
    """Call under `drawing.STYLE`."""
    trained = (result for result in results if result.settings and result.conditions is None)
    found = [(result, finding) for result in trained for finding in diagnosis(result).findings]
    kinds = grouped_by(found, lambda pair: pair[1].kind)
    return [
        Shared(
            first_few([run.path.name for run, _ in same], _MOST_NAMED),
            same[0][1],
            _plot(at, *same[0]),
        )
        for at, same in enumerate(kinds, 1)
    ]


def _plot(number: int, result: Result, finding: Finding) -> Plot | None:
    curves = {name: result.measured_by(name).curve for name in finding.metrics}
    if not (curves := {name: curve for name, curve in curves.items() if len(curve)}):
        return None
    figure, panels = drawing.panels(len(curves), [])
    for axes, (name, curve) in zip(panels, curves.items(), strict=True):
        axes.plot(*curve.T, **drawing.look(0), markevery=[-1])
        axes.set(title=name, xlabel=result.unit)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return Plot(f"finding_{number}", "findings", f"In {result.path.name}.", figure)
