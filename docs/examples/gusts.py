"""A task whose reward is drowned by a gust, which the simulator knows and no sensor shows."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict


class Gusts(gymnasium.Env):
    observation_space = Dict(sensor=Box(-1, 1, (1,)), gust=Box(-1, 1, (1,)))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        sensor, gust = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32)
        self.state = {"sensor": sensor, "gust": gust}
        return self.state, {}

    def step(self, action):
        miss = abs(action - self.state["sensor"])[0]
        return self.state, 30 * self.state["gust"][0] - miss, True, False, {"miss": miss}
