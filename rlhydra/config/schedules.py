"""Schedules: their values at some progress of a run, and which of them cannot be followed."""

import typing
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import numpy as np

from rlhydra.config.schema import Config, Schedule
from rlhydra.config.signatures import signature
from rlhydra.config.types import Finite, Fixed
from rlhydra.errors import ConfigError

_FIXED = typing.get_args(Fixed[float])[1]


def scheduled_values(config: Config, progress: int) -> dict[str, float]:
    """Before its first step count, a key has the config's value, if that is a number."""
    found = {}
    for name, schedule in config.train.schedules.items():
        values = (
            np.linspace(*schedule.range, len(schedule.at)) if schedule.range else schedule.values
        )
        constant = config.agent.arguments.get(name)
        before = constant if isinstance(constant, int | float) else None
        found[name] = float(np.interp(progress, schedule.at, values, left=before))  # type: ignore[arg-type]
    return found


def check_schedules(config: Config) -> None:
    for name, schedule in config.env.curriculum.items():
        _check_points(f"env.curriculum.{name}", schedule)
    for name, schedule in config.train.schedules.items():
        key, types = f"train.schedules.{name}", schedulable(config)
        if name not in types:
            raise ConfigError(
                f"{key}: agent.{name} cannot be scheduled; "
                f"those of agent={config.agent.name} that can are {', '.join(types) or 'none'}"
            )
        _check_points(key, schedule)
        values = schedule.values or schedule.range or ()
        # A step size may rise from 0 or fall to it, though a constant 0 would learn nothing.
        may_be_zero = (name.endswith("learning_rate") or name == "clip") and any(values)
        for value in values:
            if may_be_zero and value == 0 and value is not False:
                continue
            try:
                msgspec.convert(msgspec.convert(value, Finite), types[name])
            except msgspec.ValidationError as error:
                problem = str(error).replace("`", "").lower()
                raise ConfigError(f"{key}: {value!r} is no value for it: {problem}") from None
    n_step = config.buffer.arguments.get("n_step", 1)
    if "gamma" in config.train.schedules and n_step > 1 and config.buffer.in_reverb:
        raise ConfigError(
            f"train.schedules.gamma: with buffer.n_step={n_step} this buffer keeps sums under the "
            "gamma of their day; use buffer=uniform"
        )


def schedulable(config: Config) -> dict[str, Any]:
    """The agent's floats, with their types, except those that it uses only at the start."""
    return floats_of(config.agent.target, config.agent.arguments)


def floats_of(target: str, values: Mapping[str, Any]) -> dict[str, Any]:
    parameters = signature(target, "agent").parameters
    types = dict.fromkeys(values, Any) | {n: p.annotation for n, p in parameters.items()}
    return {
        name: kind
        for name, kind in sorted(types.items())
        if _is_float(kind) or (kind is Any and isinstance(values.get(name), float))
    }


def decays(config: Config) -> list[str]:
    """The keys that make a value move with the share of the budget that is used."""
    arguments, schedules = config.agent.arguments, config.train.schedules
    keys = [
        f"agent.{name}"
        for name in ("learning_rate_decay", "actor_learning_rate_decay", "epsilon_share")
        if arguments.get(name) and name.removesuffix("_decay") not in schedules
    ]
    rises = config.buffer.arguments.get("importance_exponent", 1) != 1
    return [*keys, "buffer.importance_exponent"] if rises else keys


def ending_at_the_budget(config: Config) -> list[str]:
    """The names of the schedules that do."""
    budget = getattr(config.train, config.unit)
    return [name for name, schedule in config.train.schedules.items() if schedule.at[-1] == budget]


def _is_float(kind: Any) -> bool:
    inner = typing.get_args(kind)
    if typing.get_origin(kind) is Annotated:
        return _FIXED not in inner and _is_float(inner[0])
    return kind is float or (type(None) in inner and any(map(_is_float, inner)))


def _check_points(key: str, schedule: Schedule) -> None:
    at = schedule.at
    if (schedule.values is None) == (schedule.range is None):
        raise ConfigError(f"{key}: needs either values or range")
    if not at or at != sorted(set(at)):
        raise ConfigError(f"{key}.at: needs step counts that rise")
    if schedule.values is not None and len(schedule.values) != len(at):
        raise ConfigError(
            f"{key}: has {len(schedule.values)} values but {len(at)} step counts; "
            "at gives the step from which each value applies"
        )
    if schedule.range is not None and len(at) < 2:
        raise ConfigError(f"{key}.at: a range needs at least two step counts")
