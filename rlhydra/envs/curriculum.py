"""Settings of an environment that change with the run's step count."""

import bisect
import copy
from collections.abc import Mapping
from typing import Any

import gymnasium

from rlhydra.config.schema import Schedule
from rlhydra.envs.wrappers import layers_of
from rlhydra.errors import ConfigError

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


def apply_levels(env: gymnasium.Env, levels: Mapping[str, Any]) -> None:
    if not levels:
        return
    levels = copy.deepcopy(dict(levels))  # the environment may change a list that it is given
    layers = list(layers_of(env))
    if hook := next((x.set_curriculum for x in layers if hasattr(x, "set_curriculum")), None):
        hook(levels)
        return
    for name, level in levels.items():
        # Innermost first: a wrapper that forwards reads would keep a write to itself.
        owner = next((layer for layer in reversed(layers) if hasattr(layer, name)), None)
        if owner is None:
            raise ConfigError(
                f"env.curriculum.{name}: {type(layers[-1]).__name__} and its wrappers have "
                "neither such an attribute nor set_curriculum(params)"
            )
        setattr(owner, name, level)


def _stage(schedule: Schedule, env_steps: float) -> int:
    return bisect.bisect_right(schedule.at, env_steps) - 1


def _values(schedule: Schedule) -> list[Any]:
    if schedule.range is None:
        return schedule.values or []
    (low, high), gaps = schedule.range, len(schedule.at) - 1
    values = [*(low + (high - low) * stage / gaps for stage in range(gaps)), float(high)]
    return list(map(round, values)) if isinstance(low + high, int) else values
