"""Environments and agents whose results would be wrong in silence."""

import gymnasium
import numpy as np
import toy_envs
from gymnasium.spaces import Box

from rlhydra.agents.sac import Sac


class WiderActions(gymnasium.ActionWrapper):
    def __init__(self, env, factor=2.0, dtype="float32"):
        super().__init__(env)
        low, high = factor * np.array([env.action_space.low, env.action_space.high], dtype)
        self.action_space = Box(low, high, dtype=dtype)

    def action(self, action):
        space = toy_envs.Drift.action_space
        return np.clip(action, space.low, space.high).astype(np.float32)


class DrawsInNumpy(Sac):
    def td_target(self, batch):
        return super().td_target(batch) + np.random.normal()
