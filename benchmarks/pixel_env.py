"""An environment with Atari's observations and no cost of its own. The peers import it too."""

from typing import Any

import gymnasium
import numpy as np

EPISODE = 500


class Pixels(gymnasium.Env):
    """The last four of a row of random frames."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)
    frames = np.random.default_rng(0).integers(256, size=(EPISODE + 4, 84, 84), dtype=np.uint8)

    def __init__(self, render_mode: str | None = None) -> None:
        self._at = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._at = 0
        return self.frames[:4].copy(), {}

    def step(self, action: int) -> tuple[Any, ...]:
        self._at += 1
        stack = self.frames[self._at : self._at + 4].copy()
        return stack, float(action == stack[-1, 0, 0] % 6), False, self._at == EPISODE, {}


gymnasium.register("Pixels-v0", Pixels)
