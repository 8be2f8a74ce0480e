"""The values of `env.info_metrics` and `env.extras`: where they are in an info, and their form."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlhydra.errors import EnvError

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Mean(float):
    """Knows how many steps it stands for, so that a mean of means is the mean over the steps."""

    steps = 1


def _mean(values: Sequence[float]) -> float:
    counts = [getattr(value, "steps", 1) for value in values]
    mean = Mean(math.fsum(v * n for v, n in zip(values, counts)) / sum(counts))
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


def extra_in(info: Any, name: str, step: int, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """The value of one of `env.extras` at that step of an episode, which must have `shape`."""
    value = looked_up(info, name)
    try:
        array = np.asarray(value)
    except ValueError:  # a ragged list
        array = np.asarray(None)
    if value is None:
        problem = f"is missing or None; it has {', '.join(_keys(info)) or 'no keys'}"
    elif isinstance(value, Mapping):
        problem = f"is a dict; name its keys, such as {next(_keys({name: value}), name)}"
    elif array.dtype.kind not in "biuf":
        problem = f"is {value!r:.80}, and not a number or an array of numbers"
    elif shape is not None and array.shape != shape:
        problem = f"has the shape {array.shape}, and had {shape} before"
    elif not (np.abs(array.astype(float)) <= _LARGEST_FLOAT32).all():
        problem = f"is not a finite float32: {value!s:.80}"
    else:
        return array
    raise EnvError(f"env.extras: at step {step} of an episode, {name} in the info {problem}")


def _keys(info: Any) -> Iterator[str]:
    for key, value in info.items() if isinstance(info, Mapping) else ():
        yield from [f"{key}.{inner}" for inner in _keys(value)] or [str(key)]
