"""Environments for another interpreter, which has nothing but NumPy and Gymnasium."""

import ctypes
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple


class Walk(gymnasium.Env):
    """Its numbers are the same under any NumPy. FAULT="step:what" strikes once in a test."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = Box(-99, 99, (2,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, goal: tuple[float, float] = (0, 0), noisy=False, render_mode=None):
        assert isinstance(goal, tuple)
        self.goal, self.noisy, self.length, self.lifetime = goal, noisy, 17, 0
        self.point = np.zeros(2)  # which it reuses

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point[:], self.steps = self.np_random.uniform(-1, 1, 2), 0
        return self.point, {}

    def step(self, action):
        self.steps, self.lifetime = self.steps + 1, self.lifetime + 1
        self.strike()
        self.point += 0.25 * float(action[0]) + (random.random() / 10 if self.noisy else 0)
        cost = float(np.abs(self.point - self.goal).sum())
        info = {"cost": cost, "where": {"point": self.point}, "simulator": self}
        return self.point, -cost, cost > 3, self.steps == self.length, info

    def render(self):
        return np.full((8, 8, 3), 10 * self.steps, np.uint8)

    def strike(self):
        at, _, what = os.environ.get("FAULT", "0").partition(":")
        if self.lifetime == int(at) and not Path("struck").exists():
            os.mkdir("struck")  # noqa: PTH102 - it opens no file
            if what == "raise":
                raise ZeroDivisionError("the simulator broke")
            time.sleep(999) if what == "hang" else os.kill(os.getpid(), signal.SIGKILL)


class Loud(Walk):
    """Prints in Python and in C, reads its input, and leaves a child of its own."""

    def __init__(self):
        super().__init__()
        self.child = subprocess.Popen(["sleep", "999"])

    def step(self, action):
        if self.lifetime < 3:
            print("from Python", repr(sys.stdin.read()))
            ctypes.CDLL(None).write(1, b"from C\n", 7)
        return super().step(action)


class Reading(Walk):
    def __init__(self):
        super().__init__(goal=(float(Path("goal.txt").read_text()), 0))


class Nested(gymnasium.Env):
    observation_space = Dict(seen=Tuple([Discrete(9, start=1), Box(0, 255, (2,), np.uint8)]))
    action_space = Tuple([Discrete(3), Box(-1, 1, (1,))])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.shown()

    def step(self, action):
        assert isinstance(action, tuple) and self.mask[action[0]]
        self.steps += 1
        observation, info = self.shown()
        return observation, np.float32(action[1][0]), False, self.steps == 5, info

    def shown(self):
        self.mask = np.arange(3) != self.np_random.integers(3)
        picture = self.np_random.integers(256, size=2, dtype=np.uint8)
        return {"seen": (self.steps + 1, picture)}, {"action_mask": self.mask}


class Talking(Walk):
    observation_space = Text(5)


def tell():
    """Writes down what this interpreter knows of the one that started it."""
    told = [sys.path, dict(os.environ), sorted(sys.modules), np.__version__]
    Path("told.txt").write_text(repr(told))
    return Walk()
