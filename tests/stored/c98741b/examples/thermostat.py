"""An environment from outside the package: hold a draughty room at 20 degrees."""

from typing import Any

import gymnasium
import numpy as np


class Thermostat(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))  # degrees above 20
    action_space = gymnasium.spaces.Box(0, 3, (1,))  # heating

    def __init__(self, hours: int = 24) -> None:
        self.hours = hours
        self.draught = 0.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)  # seeds self.np_random, the only source of chance
        self.excess, self.hour = self.np_random.uniform(-3, 3), 0
        return np.array([self.excess]), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.excess += action[0] - 1 - self.draught * self.np_random.uniform()
        self.hour += 1
        info = {"comfortable": abs(self.excess) < 1}
        return np.array([self.excess]), -abs(self.excess), False, self.hour == self.hours, info
