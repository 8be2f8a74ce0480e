"""One environment, played in the agent's units and checked at every step."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rlhydra.envs.spaces import Spaces
from rlhydra.errors import EnvError


class Outcome(NamedTuple):
    observation: list[np.ndarray]
    reward: float
    terminated: bool
    truncated: bool


class Player:
    def __init__(self, env: gymnasium.Env, spaces: Spaces, on_step: Callable[[], None]) -> None:
        self._env = env
        self._spaces = spaces
        self._on_step = on_step
        self.observation: list[np.ndarray] = []
        self.steps = 0  # in the current episode
        self.playing = False

    def begin(self, seed: int) -> None:
        self._observe(self._env.reset(seed=seed)[0])
        self.steps, self.playing = 0, True

    def step(self, env_action: Any) -> Outcome:
        observation, reward, terminated, truncated, _ = self._env.step(env_action)
        self.steps += 1
        self._observe(observation)
        if np.asarray(reward).size != 1 or not math.isfinite(reward):
            raise EnvError(f"the reward at step {self.steps} of an episode is {reward}")
        self.playing = not (terminated or truncated)
        return Outcome(self.observation, float(reward), bool(terminated), bool(truncated))

    def replay(self, seed: int, actions: np.ndarray, expected: list[np.ndarray]) -> bool:
        """Rebuilds an episode in progress. If it turns out differently, it is abandoned."""
        self.begin(seed)
        for action in self._spaces.action.to_env(actions):
            self.step(action)
            if not self.playing:
                return False
        self.playing = all(map(np.array_equal, self.observation, expected))
        return self.playing

    def close(self) -> None:
        self._env.close()

    def _observe(self, observation: Any) -> None:
        self.observation = self._spaces.split(observation)
        for leaf, values in zip(self._spaces.leaves, self.observation, strict=True):
            if leaf.dtype == "float32" and not np.isfinite(values).all():
                raise EnvError(f"{leaf.name} holds NaN or infinity: {values}")
        self._on_step()
