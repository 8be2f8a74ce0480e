"""The NumPy agent for discrete actions and large observations."""

import zlib

import numpy as np
from msgspec.structs import replace
from numpy_agent import NumpyAgent

from rlhydra.envs.actions import Continuous
from rlhydra.workers.play import Decision

KEYS = (
    "agent._target_=tallying_agent.Tallying",
    "agent.traits.actions=[discrete]",
    "+agent.traits.masks=true",
)


class Tallying(NumpyAgent):
    """It acts at random. Its one weight is a checksum of every step that it was given."""

    has_data = True

    def __init__(self, config, spaces, **keys):
        box = Continuous((1,), "float32", (-1,), (1,))
        super().__init__(config, replace(spaces, action=box), **keys)
        self._spaces, self.kernel = spaces, np.zeros(1, np.int64)

    def add(self, segments, episodes=()):
        for s in segments:
            for array in (*s.observation, s.action, s.reward, s.terminated, s.truncated):
                self.kernel = np.array([zlib.crc32(array.tobytes(), int(self.kernel[0]))])
        return {}

    def train(self, due, rng):
        return due, {}

    def act(self, envs, state, how):
        rng, space = np.random.default_rng(0) if isinstance(how, str) else how, self._spaces.action
        action = space.sample(rng, len(envs), envs.allowed())
        return Decision(action, space.to_env(action), [], {})
