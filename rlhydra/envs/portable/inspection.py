"""What an instance's `call` asks of its environment. Arguments and answers are plain data."""

import copy
import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from rlhydra.envs.portable.wrappers import (
    everything_in,
    has_agents,
    has_class,
    is_in_turns,
    layers_of,
    method_of,
    monitor_of,
    time_limits,
)
from rlhydra.errors import ConfigError

_TRAINING_TRICKS = ("ClipReward", "ClipRewardEnv", "EpisodicLife", "EpisodicLifeEnv")


def spaces_of(env: gymnasium.Env) -> tuple[gymnasium.Space, gymnasium.Space]:
    return env.observation_space, env.action_space


def agents_of(env: Any) -> tuple[list[tuple[str, Any, Any]], bool] | None:
    """Of a PettingZoo environment: each agent's name and spaces, and whether they take turns."""
    if not has_agents(env):
        return None
    names = env.possible_agents
    try:
        agents = [(str(n), env.observation_space(n), env.action_space(n)) for n in names]
    except (AttributeError, KeyError, TypeError) as error:
        raise ConfigError(
            "env: a PettingZoo environment needs the methods observation_space(agent) and "
            f"action_space(agent), for each of its possible_agents, but they gave {error!r}"
        ) from None
    return agents, is_in_turns(env)


def state_space_of(env: Any) -> gymnasium.Space | None:
    """After a reset. None if it has no `state()`."""
    try:
        state = env.state()
    except NotImplementedError:
        return None
    if isinstance(declared := getattr(env, "state_space", None), gymnasium.Space):
        return declared
    if np.asarray(state).dtype.kind not in "biuf":
        raise ConfigError("env: state() must give one array, unless there is a state_space")
    return gymnasium.spaces.Box(-np.inf, np.inf, np.shape(state))


def has_method(env: gymnasium.Env, name: str) -> bool:
    return method_of(env, name) is not None


def shortest_time_limit(env: gymnasium.Env) -> int | None:
    declared = env.spec.max_episode_steps if env.spec else None
    return min(time_limits(env), default=None) or declared


def rendering_of(env: gymnasium.Env) -> tuple[list[str], float | None]:
    """Its render modes, and its frames a second."""
    metadata = getattr(env, "metadata", {})  # a wrapper for several agents may have none
    return list(metadata.get("render_modes") or []), metadata.get("render_fps")


def rendered(env: gymnasium.Env) -> Any:
    return env.render()


def notices(env: gymnasium.Env) -> list[str]:
    """What our own wrappers have to say."""
    kinds = (kind for layer in layers_of(env) for kind in inspect.getmro(type(layer)))
    return [vars(k)["notice"] for k in kinds if "rlhydra" in k.__module__ and "notice" in vars(k)]


def running_normalizers(env: gymnasium.Env, names: list[str]) -> list[str]:
    """Frozen statistics are the same in every instance, like any other constant."""
    found = ((name, one) for one in everything_in(env) for name in names if has_class(one, name))
    return [name for name, layer in found if getattr(layer, "update_running_mean", True)]


def training_tricks(env: gymnasium.Env) -> list[str]:
    """The wrappers beneath the config's own that hide the game's score, by their class."""
    return [
        type(layer).__name__
        for layer in layers_of(monitor_of(env) or env)
        if has_class(layer, *_TRAINING_TRICKS) or vars(layer).get("terminal_on_life_loss")
    ]


def registration_of(env: gymnasium.Env) -> dict[str, Any] | None:
    """The parts of its `EnvSpec` that tell one task from another."""
    if (spec := env.spec) is None:
        return None
    wrappers = [{"name": one.name, "kwargs": one.kwargs} for one in spec.additional_wrappers]
    named = {name: getattr(spec, name) for name in ("id", "kwargs", "max_episode_steps")}
    return as_in_json(named | {"additional_wrappers": wrappers})


def whole_spec(env: gymnasium.Env) -> dict[str, Any] | None:
    # Gymnasium cannot write down every spec, such as that of one that was registered as a class.
    with suppress(TypeError, ValueError):
        return json.loads(env.spec.to_json()) if env.spec else None
    return None


def default_arguments(env: gymnasium.Env) -> dict[str, Any]:
    parameters = inspect.signature(type(env.unwrapped)).parameters.values()
    return as_in_json({one.name: one.default for one in parameters if one.default is not one.empty})


def apply_levels(env: gymnasium.Env, levels: Mapping[str, Any]) -> None:
    if not levels:
        return
    levels = copy.deepcopy(dict(levels))  # the environment may change a list that it is given
    layers = list(layers_of(env))
    if hook := method_of(env, "set_curriculum"):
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


def goal_outcomes(
    env: Any, achieved: np.ndarray, desired: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For rows of goals: their rewards, and whether each ends its episode."""
    if not method_of(env, "compute_reward"):
        raise AttributeError("the environment has no compute_reward")
    infos = np.array([{} for _ in achieved])
    reward = np.ravel(method_of(env, "compute_reward")(achieved, desired, infos))
    if len(reward) != len(achieved):
        raise ConfigError("buffer=her: compute_reward must give a reward for each row; use axis=-1")
    ends = np.zeros(len(achieved), bool)
    if judge := method_of(env, "compute_terminated"):
        try:
            ends = np.ravel(judge(achieved, desired, infos))
        except NotImplementedError:
            return reward, ends
        if len(ends) != len(achieved):  # written for one step, as Gymnasium-Robotics' are
            ends = np.ravel([judge(*step) for step in zip(achieved, desired, infos)])
    return reward, ends.astype(bool)


def as_in_json(value: Any) -> Any:
    """As JSON would hold it. Of an object, only its class is kept."""

    def convert(item: Any) -> Any:
        return item.tolist() if isinstance(item, (np.ndarray, np.generic)) else type(item).__name__

    return json.loads(json.dumps(value, default=convert, skipkeys=True))
