import gymnasium
import numpy as np


class Parking(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))  # position and speed
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, friction=0.1):
        self.friction = friction

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.speed, self.steps = self.np_random.uniform(-1, 1), 0.0, 0
        return np.float32([self.position, self.speed]), {}

    def step(self, action):
        self.speed += 0.1 * action[0] - self.friction * self.speed
        self.position += self.speed
        self.steps += 1
        info = {"parked": abs(self.position) < 0.1 and abs(self.speed) < 0.05}
        observation = np.float32([self.position, self.speed])
        return observation, -abs(self.position), False, self.steps == 30, info
