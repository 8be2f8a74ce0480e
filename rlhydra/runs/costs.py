"""How a run with `agent.cost_limit` is judged: by its excess cost first, and then by its score."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from rlhydra.runs.directory import RunDirectory

COST = "eval/cost"


def excess_cost(rows: Sequence[Mapping[str, float]], limit: float | None) -> float:
    """By how much the mean cost of these evaluations is above the limit; 0 if it is not."""
    return 0.0 if limit is None else max(0.0, fmean(row[COST] for row in rows) - limit)


def limit_of(run: RunDirectory) -> float | None:
    return run.stored_values()["agent"].get("cost_limit")
