"""Environments as a worker plays them: checked at every step, and summed up after each episode."""

import math
import statistics
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rlhydra.config.schema import Config
from rlhydra.envs.curriculum import apply_levels
from rlhydra.envs.episodes import Summary
from rlhydra.envs.factory import make_env
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import EnvError

_REDUCTIONS: dict[str, Callable[[list[float]], float]] = {
    "last": lambda values: values[-1],
    "mean": statistics.fmean,
    "sum": math.fsum,
    "max": max,
}


class Outcome(NamedTuple):
    observation: list[np.ndarray]
    reward: float
    terminated: bool
    truncated: bool


class Player:
    def __init__(
        self, config: Config, spaces: Spaces, on_step: Callable[[], None], evaluation: bool
    ) -> None:
        self.env = make_env(config.env, evaluation)
        self._spaces = spaces
        self._on_step = on_step
        self._metrics = config.env.info_metrics
        awaits_end = evaluation or config.train.episodes_per_iteration is not None
        self._most_steps = config.eval.max_episode_steps if awaits_end else math.inf
        self._return = 0.0
        self._reported: dict[str, list[float]] = {}
        self.observation: list[np.ndarray] = []
        self.steps = 0  # in the current episode
        self.playing = False

    def begin(self, seed: int, levels: Mapping[str, Any]) -> None:
        apply_levels(self.env, levels)
        self._observe(self.env.reset(seed=seed)[0])
        self.steps, self.playing, self._return = 0, True, 0.0
        self._reported = {name: [] for name in self._metrics}

    def step(self, env_action: Any) -> Outcome:
        if self.steps == self._most_steps:
            raise EnvError(
                f"an episode outlasted eval.max_episode_steps={self._most_steps}; "
                "give the environment a time limit with env.kwargs.max_episode_steps"
            )
        observation, reward, terminated, truncated, info = self.env.step(env_action)
        self.steps += 1
        self._observe(observation)
        reward = self._number(reward, "the reward")
        self._return += reward
        for name, values in self._reported.items():
            if name in info:
                values.append(self._number(info[name], f"info[{name!r}]"))
        self.playing = not (terminated or truncated)
        return Outcome(self.observation, reward, bool(terminated), bool(truncated))

    def summary(self) -> Summary:
        summary = {"return": self._return, "episode_length": float(self.steps)}
        for name, values in self._reported.items():
            if not values:  # leaving such episodes out would bias a success rate
                raise EnvError(f"env.info_metrics.{name}: no info of a whole episode had this key")
            summary[name] = _REDUCTIONS[self._metrics[name]](values)
        return summary

    def replay(
        self, seed: int, levels: Mapping[str, Any], actions: np.ndarray, expected: list[np.ndarray]
    ) -> None:
        """Rebuilds an episode in progress. If it turns out differently, it is abandoned."""
        self.begin(seed, levels)
        for action in self._spaces.action.to_env(actions):
            self.step(action)
            if not self.playing:
                return
        self.playing = all(map(np.array_equal, self.observation, expected))

    def close(self) -> None:
        self.env.close()

    def _number(self, value: Any, what: str) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number):
            raise EnvError(f"{what} at step {self.steps} of an episode is {value}")
        return number

    def _observe(self, observation: Any) -> None:
        self.observation = self._spaces.split(observation)
        for leaf, values in zip(self._spaces.leaves, self.observation, strict=True):
            if leaf.dtype == "float32" and not np.isfinite(values).all():
                raise EnvError(f"{leaf.name} holds NaN or infinity: {values}")
        self._on_step()


class Players:
    """Makes environments when they are first needed, and keeps them."""

    def __init__(
        self, config: Config, spaces: Spaces, on_step: Callable[[], None], evaluation: bool
    ) -> None:
        self._make = lambda: Player(config, spaces, on_step, evaluation)
        self._made: list[Player] = []

    def take(self, count: int) -> list[Player]:
        while len(self._made) < count:
            self._made.append(self._make())
        return self._made[:count]

    def close(self) -> None:
        for player in self._made:
            player.close()
