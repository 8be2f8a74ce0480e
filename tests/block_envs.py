"""Tasks with known answers for distributions, curiosity and costs."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Lottery(gymnasium.Env):
    """One step. Action 1 pays 0, 2 or 4 with the chances 1/4, 1/2 and 1/4, and action 0 pays 1."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1), {}

    def step(self, action):
        reward = 2.0 * self.np_random.binomial(2, 0.5) if action else 1.0
        return np.ones(1), reward, True, False, {}


class Chain(gymnasium.Env):
    """In each place one action leads on, and the other back to the start. The end pays 1."""

    action_space = Discrete(2)

    def __init__(self, length=16):
        self.length, self.observation_space = length, Discrete(length + 1)

    def reset(self, *, seed=None, options=None):
        self.place = self.steps = 0
        return self.place, {}

    def step(self, action):
        self.place = self.place + 1 if action == self.place % 3 % 2 else 0
        self.steps += 1
        is_there = self.place == self.length
        return self.place, float(is_there), is_there, self.steps == self.length + 4, {}


class Greed(gymnasium.Env):
    """Ten steps. The second action pays 1 and costs 1, and the first does neither."""

    observation_space, action_space = Discrete(11), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return self.steps, float(action), self.steps == 10, False, {"cost": float(action)}
