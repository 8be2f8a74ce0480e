"""The wrappers of an environment that has been made, whoever put them on."""

from collections.abc import Iterator
from typing import Any

import gymnasium

from rlhydra.envs.wrappers import ActionRepeat


def layers_of(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the environment itself, Gymnasium's or TF-Agents'."""
    while env is not None:
        yield env
        if isinstance(env, gymnasium.Wrapper):
            env = env.env
        elif hasattr(type(env), "wrapped_env"):
            env = env.wrapped_env()
        else:
            env = None


def everything_in(env: Any) -> list[Any]:
    """Its layers, and those of the environments that any of them holds as an attribute."""
    found = {id(layer): layer for layer in layers_of(env)}
    waiting = list(found.values())
    while waiting:
        for held in vars(waiting.pop()).values():
            if isinstance(held, gymnasium.Env) and id(held) not in found:
                found[id(held)] = held
                waiting.append(held)
    return list(found.values())


def time_limits(env: Any) -> list[int]:
    """Those of its TimeLimit wrappers, innermost first, in steps with every repeat counted."""
    limits, repeats = [], 1
    for layer in reversed(list(layers_of(env))):
        if isinstance(layer, ActionRepeat):
            repeats = layer.repeats
        elif has_class(layer, "TimeLimit"):  # Gymnasium's or TF-Agents'
            limit = vars(layer).get("_max_episode_steps") or vars(layer).get("_duration")
            limits += [int(limit) * repeats] if limit else []
    return limits


def has_class(layer: Any, *names: str) -> bool:
    """By name, since many projects carry their own copy of a well-known wrapper."""
    return any(kind.__name__ in names for kind in type(layer).__mro__)
