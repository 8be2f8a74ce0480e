"""Rules that need a new config as it was written, with its interpolations and typed keys."""

import re
from collections.abc import Sequence
from typing import Any

from rlhydra.config.network_checks import unused_widths
from rlhydra.config.schedules import floats_of
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError

_AGENT_KEY = re.compile(r"\$\{\s*(?:\.|agent\.)(\w+)\s*\}")


def inherit_schedules(values: dict[str, Any], written: dict[str, Any]) -> None:
    """A key that defaults to a scheduled one, as `${.learning_rate}` does, gets its schedule.

    A schedule of the key's own wins, even a null one.
    """
    match values:
        case {"train": {"schedules": dict(schedules)}, "agent": {"_target_": str(target)}}:
            names = floats_of(target, values["agent"]) if schedules else ()
        case _:  # parsing will say what is wrong
            return
    heirs = {name: str(written["agent"].get(name)) for name in names if name not in schedules}
    for _ in heirs:  # a key may default to one that defaults to a third
        for name, text in heirs.items():
            sources = [source for source in _AGENT_KEY.findall(text) if schedules.get(source)]
            if sources and not _AGENT_KEY.fullmatch(text):
                raise ConfigError(
                    f"agent.{name}: is worked out once from agent.{sources[0]}, which has a "
                    f"schedule. Give it one too, or keep it constant: train.schedules.{name}=null"
                )
            if sources:
                schedules[name] = schedules[sources[0]]


def check_typed_keys(config: Config, overrides: Sequence[str]) -> None:
    """Refuses a value that would have no effect, or a sweep over it would compare equal runs."""
    # One plus adds a key that a constructor may require, whatever its value.
    pairs = (text.removeprefix("++").partition("=")[::2] for text in overrides)
    # A key that is set to another one takes that one's schedule, which is an effect.
    typed = {key for key, value in pairs if not _AGENT_KEY.search(value)}
    for key, problem in unused_widths(config).items():
        if key in typed:
            raise ConfigError(problem)
    for name, schedule in config.train.schedules.items():
        value = config.agent.arguments.get(name)
        points = schedule.values or schedule.range or ()
        if f"agent.{name}" in typed and schedule.at[0] == 0 and value not in points:
            raise ConfigError(
                f"agent.{name}={value}: has no effect, since train.schedules.{name} begins at "
                f"step 0. Change the schedule, or remove it with train.schedules.{name}=null"
            )
