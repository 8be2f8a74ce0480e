"""Gymnasium's vector environments, whose three ways of resetting are made to look alike."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array

from rlhydra.envs.portable.wrappers import has_class
from rlhydra.errors import ConfigError, EnvError

NEXT_STEP, SAME_STEP, DISABLED = "NextStep", "SameStep", "Disabled"  # Gymnasium's AutoresetMode
_OF_VECTORISING = ("vectorization_mode", "vector_kwargs", "disable_env_checker", "autoreset_mode")


class VectorStep(NamedTuple):
    """A row whose episode has ended shows its final observation."""

    observation: Any
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: Mapping[str, Any]
    # Only if rows were reset in this same step. `info` is then that of their reset.
    first_observation: Any = None
    final_info: Mapping[str, Any] | None = None


class VectorMonitor(VectorWrapper):
    """Sits beneath the config's wrappers, and so sees the environment's own values.

    For its first row it has the attributes of a `GameMonitor`.
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.games_begun, self.game_return, self.game_is_over = 0, 0.0, False
        self.last: Any = None

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self.games_begun, self.game_return, self.game_is_over = self.games_begun + 1, 0.0, False
        # A copy, since SyncVectorEnv takes the mask out of it before the wrappers have read it.
        return self.env.reset(seed=seed, options=options and dict(options))

    def step(self, actions: Any) -> Any:
        observation, reward, terminated, truncated, info = outcome = self.env.step(actions)
        self.last = observation, np.array(reward), info.get("final_obs")
        self.game_return += float(np.ravel(reward)[0])
        self.game_is_over = bool(np.ravel(terminated)[0] or np.ravel(truncated)[0])
        return outcome


class CopiedEnds(gymnasium.Wrapper):
    """Around a row of a `SyncVectorEnv`, whose reset may overwrite its last step's arrays."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation, info = copy.deepcopy(observation), _with_copied_arrays(info)
        return observation, reward, terminated, truncated, info


class AnyMode:
    """A vector environment with its wrappers. `monitor` is among those, if there are any."""

    def __init__(self, env: VectorEnv, mode: str, monitor: VectorMonitor | None) -> None:
        self.env, self.mode, self.monitor = env, mode, monitor
        if mode == SAME_STEP and isinstance(base := env.unwrapped, SyncVectorEnv):
            base.envs = list(map(CopiedEnds, base.envs))

    def reset(self, **arguments: Any) -> tuple[Any, Mapping[str, Any]]:
        result = self.env.reset(**arguments)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise EnvError("reset() must return (observations, a dict of infos)")
        return result

    def step(self, actions: Any) -> VectorStep:
        """Nested actions come as a list, with one for each row."""
        if isinstance(actions, list):
            space = self.env.single_action_space
            actions = concatenate(space, actions, create_empty_array(space, len(actions)))
        observation, reward, terminated, truncated, info = self.env.step(actions)
        reward = self._column(reward, "rewards", float)
        terminated = self._column(terminated, "terminations", bool)
        truncated = self._column(truncated, "truncations", bool)
        if not isinstance(info, Mapping):
            raise EnvError(
                f"a step's infos must be one dict of arrays, not a {type(info).__name__}"
            )
        step = VectorStep(observation, reward, terminated, truncated, info)
        if self.mode != SAME_STEP:
            if "final_obs" in info:
                raise EnvError(f"a step's info has final_obs, but autoreset_mode is {self.mode}")
            return step
        if not len(rows := np.flatnonzero(terminated | truncated)):
            return step
        return step._replace(
            observation=_with_rows(observation, self._finals(observation, info), rows),
            first_observation=observation,
            final_info=info.get("final_info"),
        )

    def _column(self, values: Any, what: str, kind: type) -> np.ndarray:
        array: np.ndarray = np.array(values, kind)
        if array.shape != (rows := (self.env.num_envs,)):
            raise EnvError(f"a step's {what} have the shape {array.shape}, and must have {rows}")
        return array

    def _finals(self, observation: Any, info: Mapping[str, Any]) -> Any:
        if (finals := info.get("final_obs")) is None:
            raise EnvError(
                "autoreset_mode is SameStep, but an episode ended without info['final_obs']"
            )
        if self.monitor and self.monitor.last[2] is finals:
            pairs = zip(_arrays_in(self.monitor.last[0]), _arrays_in(observation))
            if not all(np.array_equal(*pair) for pair in pairs):
                raise EnvError("a wrapper changes the observations, but not info['final_obs']")
        return finals


class OneOfBatch(gymnasium.Env):
    """A vector environment of one row as a plain one, for trials, evaluation and datasets."""

    def __init__(self, batch: AnyMode) -> None:
        self._batch, env = batch, batch.env
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.metadata = dict(env.metadata)
        if env.spec and not batch.monitor:  # a spec does not record vector wrappers
            kwargs = {k: v for k, v in env.spec.kwargs.items() if k not in _OF_VECTORISING}
            limit = kwargs.pop("max_episode_steps", env.spec.max_episode_steps)
            self.spec = dataclasses.replace(env.spec, kwargs=kwargs, max_episode_steps=limit)

    def wrapped_env(self) -> VectorEnv:
        return self._batch.env

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self._batch.reset(seed=seed)
        return _first_row(observation), _first_info(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._batch.step([action])
        info = step.info if step.first_observation is None else step.final_info or {}
        ends = bool(step.terminated[0]), bool(step.truncated[0])
        return _first_row(step.observation), float(step.reward[0]), *ends, _first_info(info)

    def render(self) -> Any:
        frames: Any = self._batch.env.render()
        return frames[0] if frames is not None and np.ndim(frames) == 4 else frames

    def close(self) -> None:
        self._batch.env.close()


def checked_mode(env: Any, name: str, rows: int) -> str:
    """Its autoreset mode. Call at once, since Gymnasium keeps that in a dict of the class."""
    if not isinstance(env, VectorEnv):
        raise ConfigError(
            f"env.vector=true: {name} is a {type(env).__name__}, not a gymnasium.vector.VectorEnv"
        )
    for attribute in ("num_envs", "single_observation_space", "single_action_space"):
        if not hasattr(env, attribute):
            raise ConfigError(f"env.vector=true: {name} must set self.{attribute}")
    if env.num_envs != rows:
        raise ConfigError(
            f"env.vector=true: {name} was given num_envs={rows}, but has {env.num_envs}"
        )
    declared = env.metadata.get("autoreset_mode")
    if (mode := getattr(declared, "value", declared)) not in (NEXT_STEP, SAME_STEP, DISABLED):
        raise ConfigError(
            f"env.vector=true: {name} must say how it resets, as with "
            'metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}'
        )
    base = env.unwrapped
    if isinstance(base, AsyncVectorEnv) and mode == NEXT_STEP and not base.shared_memory:
        raise ConfigError(
            "env.vector=true: without shared_memory, AsyncVectorEnv wastes a step after a reset. "
            "Leave that on, or choose another autoreset_mode."
        )
    return str(mode)


def seeds_its_rows(env: VectorEnv) -> bool:
    """Whether each row can be reset alone, with a seed of its own."""
    return isinstance(env.unwrapped, (SyncVectorEnv, AsyncVectorEnv)) or is_atari(env)


def is_atari(env: VectorEnv) -> bool:
    return has_class(env.unwrapped, "AtariVectorEnv")


def _with_rows(batch: Any, finals: Any, rows: np.ndarray) -> Any:
    """A copy with these rows of `finals`, which is nested likewise or holds each row's nest."""
    if isinstance(batch, (Mapping, tuple)):
        keys: Any = batch if isinstance(batch, Mapping) else range(len(batch))
        is_nest = isinstance(finals, (Mapping, tuple))
        parts = (finals[key] if is_nest else _parts_of(finals, key, rows) for key in keys)
        replaced = [_with_rows(batch[key], part, rows) for key, part in zip(keys, parts)]
        return dict(zip(keys, replaced)) if isinstance(batch, Mapping) else tuple(replaced)
    batch = np.array(batch)
    for row in rows.tolist():
        batch[row] = finals[row]
    return batch


def _parts_of(nests: Any, key: Any, rows: np.ndarray) -> list[Any]:
    return [nests[row][key] if row in rows else None for row in range(len(nests))]


def _arrays_in(nest: Any) -> Iterator[Any]:
    if isinstance(nest, (Mapping, tuple)):
        for part in nest.values() if isinstance(nest, Mapping) else nest:
            yield from _arrays_in(part)
    else:
        yield nest


def _with_copied_arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_copied_arrays(item) for key, item in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else value


def _first_row(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _first_row(part) for key, part in batch.items()}
    return tuple(map(_first_row, batch)) if isinstance(batch, tuple) else batch[0]


def _first_info(info: Mapping[str, Any]) -> dict[str, Any]:
    """A key `_NAME` says which rows have NAME. What has no rows is passed on as it is."""
    return {
        key: _first_info(value) if isinstance(value, Mapping) else _first_value(value)
        for key, value in info.items()
        if not (str(key)[:1] == "_" and str(key)[1:] in info) and info.get(f"_{key}", [True])[0]
    }


def _first_value(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_first_value, value))
    return value[0] if isinstance(value, list) or getattr(value, "shape", None) else value
