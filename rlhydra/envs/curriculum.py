"""Settings of an environment that change with the run's step count."""

import bisect
from collections.abc import Mapping
from typing import Any

from rlhydra.config.schema import Schedule

Curriculum = Mapping[str, Schedule]


def levels_at(curriculum: Curriculum, env_steps: float) -> dict[str, Any]:
    """Before its first step count, a setting is left as the environment has it."""
    return {
        name: _values(schedule)[stage]
        for name, schedule in curriculum.items()
        if (stage := _stage(schedule, env_steps)) >= 0
    }


def final_levels(curriculum: Curriculum) -> dict[str, Any]:
    return levels_at(curriculum, float("inf"))


def as_metrics(curriculum: Curriculum, env_steps: int) -> dict[str, float]:
    """Numbers as they are; any other level by its position in the list."""
    metrics = {}
    for name, level in levels_at(curriculum, env_steps).items():
        numeric = all(isinstance(value, int | float) for value in _values(curriculum[name]))
        metrics[f"curriculum/{name}"] = (
            level + 0 if numeric else _stage(curriculum[name], env_steps)
        )
    return metrics


def _stage(schedule: Schedule, env_steps: float) -> int:
    return bisect.bisect_right(schedule.at, env_steps) - 1


def _values(schedule: Schedule) -> list[Any]:
    if schedule.range is None:
        return schedule.values or []
    (low, high), gaps = schedule.range, len(schedule.at) - 1
    values = [*(low + (high - low) * stage / gaps for stage in range(gaps)), float(high)]
    return list(map(round, values)) if isinstance(low + high, int) else values
