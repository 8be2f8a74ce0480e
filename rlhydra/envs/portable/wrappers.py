"""The wrappers that rlhydra puts on an environment, and ways to look through anyone's."""

import copy
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from rlhydra.envs.portable.infos import REDUCTIONS, as_number, looked_up, with_value


class ForwardingWrapper(gymnasium.Wrapper):
    """A user's wrapper around it finds the environment's attributes, as if it were not there."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "env" not in vars(self):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        passed_on = (
            vars(self).get("_made") and name not in vars(self) and not hasattr(type(self), name)
        )
        setattr(self.env, name, value) if passed_on else super().__setattr__(name, value)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec


class ActionRepeat(ForwardingWrapper):
    """Sums the rewards. In the last info, each of the `metrics` stands for all of the repeats."""

    def __init__(self, env: gymnasium.Env, repeats: int, metrics: Mapping[str, str]) -> None:
        super().__init__(env)
        self.repeats, self._metrics = repeats, metrics
        self.repeats_left = 0  # of the last action, when the episode ended
        self._made = True

    def step(self, action: Any) -> tuple[Any, ...]:
        total: Any = 0.0
        reported: dict[str, list[Any]] = {name: [] for name in self._metrics}
        for left in reversed(range(self.repeats)):
            # A copy, since a step may change its action in place.
            observation, reward, terminated, truncated, info = self.env.step(copy.deepcopy(action))
            total = _added(total, reward)
            for name, values in reported.items():
                if (value := looked_up(info, name)) is not None:
                    values.append(number if math.isfinite(number := as_number(value)) else value)
            if terminated or truncated or not left:
                vars(self)["repeats_left"] = left
                break
        for name, values in reported.items():
            if values:
                info = with_value(info or {}, name, _reduced(values, self._metrics[name]))
        return observation, total, terminated, truncated, info


def _added(total: Any, reward: Any) -> Any:
    """A reward may have several objectives, of which a wrapper further out makes one number."""
    if isinstance(reward, numbers.Real):
        return total + float(reward)
    if isinstance(reward, Mapping):
        before = total or {}
        return before | {key: _added(before.get(key, 0.0), part) for key, part in reward.items()}
    return total + np.asarray(reward, float)


def _reduced(values: list[Any], how: str) -> Any:
    """What is no finite number is passed on, for a wrapper to convert or the batch to refuse."""
    faulty = [value for value in values if not math.isfinite(as_number(value))]
    return faulty[-1] if faulty else REDUCTIONS[how](values)


class GameMonitor(ForwardingWrapper):
    """Sits beneath the config's wrappers, and so sees whole games and their own rewards.

    A game lasts several episodes if a wrapper ends one at a lost life, and then skips the reset.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.games_begun, self.game_return, self.game_is_over = 0, 0.0, False
        self._made = True

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self.games_begun, self.game_return, self.game_is_over = self.games_begun + 1, 0.0, False
        return self.env.reset(**arguments)

    def step(self, action: Any) -> tuple[Any, ...]:
        _, reward, terminated, truncated, _ = outcome = self.env.step(action)
        total = self.game_return + as_number(reward)  # NaN if it has several objectives
        vars(self).update(game_return=total, game_is_over=bool(terminated or truncated))
        return outcome


class RewardTap:
    """What `GameMonitor` is to one agent. It takes the place of a PettingZoo environment's `step`,
    since a wrapper of ours would hide the class by which SuperSuit tells what it is given.
    """

    _KEY = "rlhydra_reward_tap"

    def __init__(self, env: Any) -> None:
        self.returns: dict[Any, float] = {}
        self._env, self._step = env, env.step
        env.step = self._in_turns if is_in_turns(env) else self._at_once

    @classmethod
    def of(cls, env: Any) -> "RewardTap | None":
        return vars(env).get(cls._KEY)

    def join(self, outermost: Any) -> None:
        vars(outermost)[self._KEY] = self

    def _in_turns(self, action: Any) -> Any:
        self._add({self._env.agent_selection: self._env.last(False)[1]})
        return self._step(action)

    def _at_once(self, actions: Any) -> Any:
        self._add((outcome := self._step(actions))[1])
        return outcome

    def _add(self, rewards: Mapping[Any, Any]) -> None:
        for name, reward in rewards.items():
            self.returns[name] = self.returns.get(name, 0.0) + as_number(reward)


def has_agents(env: Any) -> bool:
    """Whether it is one of PettingZoo's."""
    return has_class(env, "ParallelEnv", "AECEnv")


def is_in_turns(env: Any) -> bool:
    return has_class(env, "AECEnv")


def layers_of(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the environment itself, of any kind.

    Of a `SyncVectorEnv`, it goes on into the first row.
    """
    while env is not None:
        yield env
        if isinstance(env, gymnasium.Wrapper) or has_class(env, "VectorWrapper"):
            env = env.env
        elif has_class(env, "SyncVectorEnv"):
            env = env.envs[0]
        elif has_agents(env):
            held = (vars(env).get(name) for name in ("aec_env", "env"))
            env = next((x for x in held if has_agents(x) or isinstance(x, gymnasium.Env)), None)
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


def method_of(env: Any, name: str) -> Any:
    """That of the outermost layer which has one of this name, or None."""
    found = (getattr(layer, name) for layer in layers_of(env) if _has_itself(layer, name))
    if method := next(filter(callable, found), None):
        return method
    *_, base = layers_of(env)
    if has_class(base, "AsyncVectorEnv") and base.call("has_wrapper_attr", name)[0]:
        return lambda *arguments: base.call(name, *arguments)[0]
    return None


def monitor_of(env: Any) -> Any:
    """The layer beneath the config's wrappers, if there are any."""
    return next((x for x in layers_of(env) if has_class(x, "GameMonitor", "VectorMonitor")), None)


def _has_itself(layer: Any, name: str) -> bool:
    """Gymnasium 0.29's wrappers pass every name on, with a warning."""
    is_wrapper = isinstance(layer, gymnasium.Wrapper)
    return name in dir(layer) if is_wrapper else hasattr(layer, name)


def has_class(layer: Any, *names: str) -> bool:
    """By name, since many projects carry their own copy of a well-known wrapper."""
    return any(kind.__name__ in names for kind in type(layer).__mro__)
