"""Point masses that are paid for staying near the origin, all in one NumPy array."""

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space


class PointMasses(VectorEnv):
    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = Box(-np.inf, np.inf, (4,))  # position and velocity
        self.single_action_space = Box(-1, 1, (2,))  # force
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, (self.num_envs, 4))
        self.steps = np.zeros(self.num_envs, int)
        return self.state, {}

    def step(self, actions):
        self.state[:, 2:] += 0.2 * actions
        self.state[:, :2] += 0.1 * self.state[:, 2:]
        self.steps += 1
        distance = np.linalg.norm(self.state[:, :2], axis=1)
        terminated, truncated = distance > 3, self.steps == 50
        info = {"final_obs": self.state.copy()}
        ended = terminated | truncated
        self.state[ended] = self.np_random.uniform(-1, 1, (ended.sum(), 4))
        self.steps[ended] = 0
        return self.state, 3 - distance, terminated, truncated, info
