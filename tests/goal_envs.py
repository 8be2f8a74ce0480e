"""Tasks with goals, whose goal functions are right or wrong in the usual ways."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Corridor(gymnasium.Env):
    """Pays 1 at the goal, which ends the episode. No first step reaches it."""

    observation_space = Dict({key: Box(-9, 9, (1,)) for key in ("achieved_goal", "desired_goal")})
    action_space = Discrete(3, start=-1)
    stride, reach = 1.0, 0.5

    def __init__(self, cliff=False, ends=True):
        self.cliff, self.ends = cliff, ends

    def compute_reward(self, achieved, desired, info):
        return 1.0 * (np.linalg.norm(achieved - desired, axis=-1) < self.reach)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal, self.steps = np.zeros(1), np.full(1, 3 * self.stride), 0
        return self.show(), {}

    def step(self, action):
        self.place, self.steps = np.clip(self.place + self.stride * action, -9, 9), self.steps + 1
        reward = self.compute_reward(self.place, self.goal, {})
        over = (self.ends and reward == 1) or (self.cliff and self.place[0] == -2)
        return self.show(), reward, over, self.steps == 12, {}

    def show(self):
        return {"achieved_goal": self.place, "desired_goal": self.goal}


class OneBool(Corridor):
    """As Gymnasium-Robotics' mazes."""

    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) < self.reach)


class NeverEnds(Corridor):
    """As Gymnasium-Robotics' Fetch."""

    def compute_terminated(self, achieved, desired, info):
        return False


class OnTheEdge(Corridor):
    """Stops just within its reach of the goal, where float32 and float64 judge differently."""

    stride, reach = 0.1, 0.1 + 1e-9


class MovesOn(Corridor):
    """Shows the next goal in the step that pays for the last."""

    def step(self, action):
        _, reward, *rest = super().step(action)
        self.goal = self.goal - 4 * reward
        return self.show(), reward, *rest


class Tenfold(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 10 * reward
