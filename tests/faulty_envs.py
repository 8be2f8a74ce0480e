"""Environments whose faults would give a wrong number without anything failing."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from toy_envs import Drift, register


@register
class Tally(gymnasium.Env):
    """Each step pays and costs 1, and the sixth succeeds. It reuses its info, as real ones do."""

    observation_space = Box(0, np.inf, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, config=None):
        self.config, self.info, self.got = {"length": 20} | (config or {}), {}, []

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1), {}

    def step(self, action):
        self.steps += 1
        self.got.append(float(action[0]))
        action *= 0.5
        self.info.clear()
        self.info.update(cost=1, success=self.steps == 6, step=self.steps, part={"cost": 2})
        if self.steps == 6:
            self.info["once"] = 7
        over = self.steps == self.config["length"]
        return np.full(1, self.steps), self.reward(), False, over, self.info

    def reward(self):
        return 1.0


@register
class TwoObjectives(Tally):
    def reward(self):
        return np.array([1.0, 2.0])


class Dearer(gymnasium.Wrapper):
    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, info | {"cost": 10 * info["cost"]}


class PaidAtTheEnd(gymnasium.Wrapper):
    def reset(self, **arguments):
        self.owed = 0.0
        return self.env.reset(**arguments)

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.owed += reward
        return observation, self.owed * (terminated or truncated), terminated, truncated, info


@register
class Jackpot(Tally):
    """Its one large reward comes after the steps that are tried before a run."""

    def __init__(self):
        super().__init__({"length": 30})

    def reward(self):
        return 50.0 if self.steps == 28 else 1.0


@register
class Brightening(Tally):
    """Its image keeps to its bounds until a given step."""

    observation_space = Box(2, 5, (5, 5), np.uint8)

    def __init__(self, value, since):
        super().__init__({"length": 40})
        self.value, self.since = value, since

    def reset(self, *, seed=None, options=None):
        super().reset()
        return np.full((5, 5), 3, np.uint8), {}

    def step(self, action):
        _, *outcome = super().step(action)
        return np.full((5, 5), self.value if self.steps >= self.since else 3, np.uint8), *outcome


@register
class Slippery(Drift):
    """Draws from its spaces, which all of its instances share through their class."""

    winds = Dict(x=Box(-0.1, 0.1, (2,)))

    def push(self, action):
        return super().push(action + self.action_space.sample()) / 2 + self.winds.sample()["x"]


@register
class Sticky(gymnasium.Env):
    """One action in ten is the one before it, even if that was in the last episode."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(6)

    def __init__(self, forgets=False):
        self.forgets, self.last = forgets, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.last = np.zeros(1), 0 if self.forgets else self.last
        return self.place, {}

    def step(self, action):
        self.last = self.last if self.np_random.random() < 0.1 else action
        self.place += {1: -1, 3: 1}.get(self.last, 0)
        return self.place, 0.0, False, False, {}


@register
class LateMask(Sticky):
    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.ones(6)}


class Shaped(Drift):
    def __init__(
        self, shape: tuple[int, int], walls: "list[tuple[int, int]] | None" = None, names=()
    ):
        super().__init__()
        self.given = shape, walls, names


class ShapedChild(Shaped):
    def __init__(self, sizes: list[int], **options):
        super().__init__(**options)
        self.sizes = sizes


gymnasium.register("ShapedChild-v0", "faulty_envs:ShapedChild")


def wrapped(wrapper, **arguments):
    return getattr(gymnasium.wrappers, wrapper)(gymnasium.make("Pendulum-v1"), **arguments)


def frozen():
    env = wrapped("NormalizeObservation")
    env.update_running_mean = False
    return env


class Holder(gymnasium.Env):
    """No wrapper, though it passes everything on."""

    def __init__(self, wrapper):
        self.inner = inner = wrapped(wrapper)
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.reset, self.step = inner.reset, inner.step
