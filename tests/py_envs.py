"""A TF-Agents environment, apart from the other toys because it imports TensorFlow."""

import numpy as np
from tf_agents.environments import PyEnvironment, TimeLimit
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import restart, termination, transition


class Walk(PyEnvironment):
    goal = None

    def observation_spec(self):
        return {"noise": ArraySpec((), np.float32)}

    def action_spec(self):
        return BoundedArraySpec((1,), np.float32, 0, 2)

    def seed(self, seed):
        self.rng = np.random.default_rng(seed)

    def _reset(self):
        self.steps = 0
        return restart({"noise": self.rng.normal()})

    def _step(self, action):
        self.steps += 1
        ending = termination if self.steps == self.goal else transition
        return ending({"noise": self.rng.normal()}, 1.0)


def limited_walk():
    return TimeLimit(Walk(), 5)
