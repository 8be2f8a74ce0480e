"""The values of `env.info_metrics`: where they are in an info, and how several become one."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any


class Mean(float):
    """Knows how many steps it stands for, so that a mean of means is the mean over the steps."""

    steps = 1


def _mean(values: Sequence[float]) -> float:
    counts = [getattr(value, "steps", 1) for value in values]
    mean = Mean(math.fsum(v * n for v, n in zip(values, counts, strict=True)) / sum(counts))
    mean.steps = sum(counts)
    return mean


REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "last": lambda values: values[-1],
    "mean": _mean,
    "sum": math.fsum,
    "max": max,
}


def as_number(value: Any) -> float:
    """NaN for what is no number."""
    try:
        return value if isinstance(value, Mean) else float(value)
    except (TypeError, ValueError):
        return math.nan


def looked_up(info: Any, name: str) -> Any:
    """`a.b` is a key of that name, or else the key b within a."""
    if not isinstance(info, Mapping):
        return None
    outer, dot, inner = name.partition(".")
    return info[name] if name in info else looked_up(info.get(outer), inner) if dot else None


def with_value(info: Mapping[str, Any], name: str, value: Any) -> dict[str, Any]:
    """A copy, in which `looked_up` finds this value."""
    outer, dot, inner = name.partition(".")
    if name in info or not (dot and isinstance(info.get(outer), Mapping)):
        return {**info, name: value}
    return {**info, outer: with_value(info[outer], inner, value)}
