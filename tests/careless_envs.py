"""Environments as people write them, and those with masks, goals and actions of several parts."""

import os
import random
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from toy_envs import Drift, Identity, IdentityByChoice, register


@register
class Board(IdentityByChoice):
    """One marked cell of a 5x5 board names the paying action."""

    def __init__(self, high=1, mark=None, shape=(5, 5)):
        self.observation_space = Box(0, high, tuple(shape), np.uint8)
        self.mark = high if mark is None else mark

    def draw(self):
        board = np.zeros(self.observation_space.shape, type(self.mark))
        board.flat[6 * super().draw()] = self.mark
        return board


@register
class Lives(Drift):
    """Always scores 210: 7 in each of 30 steps, in three lives."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"lives": 3}

    def step(self, action):
        observation, *_ = super().step(action)
        return observation, 7.0, self.steps == 30, False, {"lives": 3 - self.steps // 10}


class EpisodicLife(gymnasium.Wrapper):
    """As many libraries have it: between lives, reset takes a step instead."""

    game_over = True

    def reset(self, **arguments):
        if self.game_over:
            observation, info = self.env.reset(**arguments)
        else:
            observation, *_, info = self.env.step(np.float32([0, 5]))
        self.lives = info["lives"]
        return observation, info

    def step(self, action):
        observation, reward, self.game_over, truncated, info = self.env.step(action)
        return observation, reward, info["lives"] < self.lives, truncated, info


class Reaching(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        env.bonus = env.length


@register
class GlobalNoise(Drift):
    def __init__(self, since=0, **options):
        super().__init__(**options)
        self.since = since

    def observe(self):
        noisy = self.steps >= self.since
        return super().observe() + (np.random.normal(0, 0.1) + random.random() if noisy else 0)


@register
class Maze(Drift):
    def __init__(self, own=False):
        super().__init__(centre=np.random.default_rng().random() if own else np.random.rand())


WORLD = {}


@register
class SharedWorld(Drift):
    point = property(lambda self: WORLD["point"], lambda self, value: WORLD.update(point=value))


@register
class OnlyOne(Drift):
    def __init__(self, **options):
        super().__init__(**options)
        if WORLD.setdefault(os.getpid(), self) is not self:
            raise RuntimeError("the simulator is running already")

    def close(self):
        WORLD.pop(os.getpid())


@register
class OnlyOneOfASharedWorld(OnlyOne, SharedWorld):
    pass


@register
class Wearing(Drift):
    """Its resets agree, but its steps depend on all that it has ever made."""

    def push(self, action):
        return super().push(action) + 1e-3 * self.lifetime


@register
class Unbounded(Drift):
    action_space = Box(-3.4e38, 3.4e38, (2,))


@register
class NoSeed(Drift):
    def reset(self):
        return super().reset()[0]


@register
class FourValues(Drift):
    def step(self, action):
        observation, reward, *_ = super().step(action)
        return observation, reward, False, {}


@register
class OldSpaces(Drift):
    def __init__(self):
        import gym

        self.observation_space = gym.spaces.Box(-1, 1, (2,))


def old_class():
    import gym

    return gym.Env()


@register
class Costs(Drift):
    def step(self, action):
        *outcome, _ = super().step(action)
        crashed = {"crash": 1} if self.seed % 4 == 1 and self.steps == 1 else {}
        return *outcome, {"cost": {"holding": 2, "waste": 0}} | crashed

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return super().reset(seed=seed)


@register
class SlowToMake(Drift):
    def __init__(self, seconds=0):
        super().__init__()
        if Path("run/logs/worker-0.log").exists():
            time.sleep(seconds)


@register
class Bytes(Drift):
    """Noise, which no lossy format would give back."""

    def __init__(self, shape, **options):
        super().__init__(length=6, **options)
        self.observation_space = Box(0, 255, tuple(shape), np.uint8)

    def observe(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)


@register
class Masked(gymnasium.Env):
    """Each part pays for the highest choice that is allowed, which only the mask shows."""

    observation_space = Box(0, 1, (1,))

    def __init__(self, form="info", parts=None, tupled=False, stuck_at=None):
        self.form, self.tupled, self.stuck_at = form, tupled, stuck_at
        self.counts = parts or [4]
        starts = [-1] * len(self.counts)
        self.action_space = MultiDiscrete(parts, start=starts) if parts else Discrete(4, start=-1)
        if form == "method":
            self.action_masks = lambda: self.mask
        if form == "observation":
            masks = (
                Tuple(map(MultiBinary, self.counts)) if tupled else MultiBinary(sum(self.counts))
            )
            self.observation_space = Dict(x=Masked.observation_space, action_mask=masks)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action), action
        chosen = list(zip(self.masks, np.ravel(action) + 1, strict=True))
        assert all(mask[choice] for mask, choice in chosen), "a masked action"
        self.steps += 1
        reward = np.mean([not mask[choice + 1 :].any() for mask, choice in chosen])
        observation, info = self.show()
        return observation, reward, self.steps == 10, False, info

    def show(self):
        self.masks = [np.int8(self.np_random.permutation(n) < 2) for n in self.counts]
        if self.steps in (10, self.stuck_at):
            self.masks[-1] *= 0
        self.mask = tuple(self.masks) if self.tupled else np.concatenate(self.masks)
        if self.form == "observation":
            return {"x": np.zeros(1), "action_mask": self.mask}, {}
        return np.zeros(1), {"action_mask": self.mask} if self.form == "info" else {}


@register
class Mixed(Identity):
    """Every part of the action must follow the observation's part of the same name."""

    def __init__(self, parts=("number", "choice", "flags", "dials")):
        spaces = {
            "number": Box(2, 4, (1,)),
            "choice": Discrete(3, start=7),
            "flags": MultiBinary(2),
            "dials": Tuple([MultiDiscrete([[2, 3]], start=[[-1, 4]])]),
        }
        chosen = {name: spaces[name] for name in parts}
        self.action_space = (
            chosen[parts[0]] if len(parts) == 1 and "flags" in parts else Dict(chosen)
        )
        self.observation_space = self.action_space

    def draw(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.shown = self.observation_space.sample()
        return self.shown

    def distance(self, action):
        assert self.action_space.contains(action), action
        ours, theirs = (
            gymnasium.spaces.flatten(self.action_space, x) for x in (action, self.shown)
        )
        return float(np.abs(ours - theirs).mean())


@register
class Goal(gymnasium.Env):
    """A walk on a line, which pays -1 until it is at the goal."""

    observation_space = Dict(
        {k: Box(-9, 9, (1,)) for k in ("observation", "achieved_goal", "desired_goal")}
    )

    def __init__(self, discrete=False, ends=False, fault=None):
        self.action_space = Discrete(3, start=-1) if discrete else Box(-1, 1, (1,))
        self.fault = fault
        if ends:
            self.compute_terminated = lambda *goals: self.compute_reward(*goals) == 0

    def compute_reward(self, achieved, desired, info):
        axis = None if self.fault == "one_norm" else -1
        return -1.0 * (np.linalg.norm(achieved - desired, axis=axis) > 0.5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal, self.steps = np.zeros(1), self.np_random.integers(-6, 7, 1), 0
        return self.show(), {}

    def step(self, action):
        self.place, self.steps = np.clip(self.place + action, -9, 9), self.steps + 1
        reward = self.compute_reward(self.place, self.goal, {}) + (self.fault == "bonus")
        ends = hasattr(self, "compute_terminated") and self.compute_terminated(
            self.place, self.goal, {}
        )
        return self.show(), reward, ends, self.steps == 10, {"there": reward == 0}

    def show(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}


@register
class Cheetah(Drift):
    """Shows MuJoCo's picture, and takes Drift's policies."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__(length=3)
        self.shown = gymnasium.make("HalfCheetah-v5", render_mode=render_mode, width=64, height=64)
        self.shown.reset(seed=0)
        self.render, self.close = self.shown.render, self.shown.close
