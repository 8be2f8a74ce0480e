"""Vector environments: Gymnasium's own around single ones, and batches that are one array."""

import pkgutil
import time
import types
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

GENERATORS = {}
MODES = [mode.value for mode in AutoresetMode]


def of(single, num_envs, mode="NextStep", apart=False, shared_memory=True, **keys):
    makers = [lambda: pkgutil.resolve_name(single)(**keys)] * num_envs
    if apart:
        return AsyncVectorEnv(
            makers, autoreset_mode=mode, shared_memory=shared_memory, context="fork"
        )
    return SyncVectorEnv(makers, autoreset_mode=mode)


def planets(num_envs):
    return SyncVectorEnv(
        [lambda n=n: gymnasium.make("Pendulum-v1", g=9 + n) for n in range(num_envs)]
    )


class Fuse(gymnasium.Env):
    """Burns for a drawn number of steps, unless its limit of 5 comes first."""

    observation_space = Dict(left=Box(0, 9, (1,)), age=Discrete(6))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.age = int(self.np_random.integers(1, 9)), 0
        return {"left": np.float32([self.left]), "age": 0}, {}

    def step(self, action):
        self.left, self.age = self.left - 1, self.age + 1
        # The first row's cost is often the integer 0, and another's is not.
        info = {"cost": self.left % 2 and 0.5, "where": {"point": np.array([self.left, self.age])}}
        info |= {"burnt": True} if not self.left else {}
        observation = {"left": np.float32([self.left]), "age": self.age}
        return observation, self.left + float(action[0]), not self.left, self.age == 5, info


class Gates(Fuse):
    """One of three gates is shut at each step."""

    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.shut()

    def step(self, action):
        assert self.open[action]
        return *super().step([action])[:4], self.shut()

    def shut(self):
        self.open = np.arange(3) != self.np_random.integers(3)
        return {"action_mask": self.open}


class AskedGates(Gates):
    def shut(self):
        return super().shut() and {}

    def action_masks(self):
        return self.open


class Fuses(VectorEnv):
    """As `Fuse`, with one generator for all rows. `fault` is a way to be wrong."""

    def __init__(self, num_envs, mode="NextStep", declared=None, fault=None):
        self.num_envs, self.mode, self.fault = num_envs, mode, fault
        self.metadata = {"autoreset_mode": declared or mode}
        self.single_observation_space, self.single_action_space = (
            Fuse.observation_space,
            Fuse.action_space,
        )
        self.observation_space = batch_space(Fuse.observation_space, num_envs)
        self.action_space = batch_space(Fuse.action_space, num_envs)
        self.table = np.zeros((num_envs, 2), int)
        self.left, self.age = self.table.T  # views
        self.constant = np.arange(100_000)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ended = np.zeros(self.num_envs, bool)
        mask = (options or {}).get("reset_mask", ~self.ended)
        self.light(mask | (self.fault == "resets all"))
        return self.shown(), {}

    def step(self, actions):
        self.table += [-1, 1]
        filler = self.ended & (self.mode == "NextStep")
        self.light(filler)
        reward = np.where(filler, 0, self.left + actions[:, 0])
        terminated, truncated = self.left == 0, self.age == 5
        self.ended = terminated | truncated
        info = {"cost": self.left % 2 / 2, "where": {"point": self.table.copy()}}
        if self.fault == "no number":
            reward[self.age == 3] = np.nan
        if self.mode == "SameStep":
            info |= {"final_obs": self.shown(), "final_info": dict(info)}
            self.light(self.ended)
            info |= {"final_obs": self.shown()} if self.fault == "late copy" else {}
        return (
            self.shown(),
            reward.sum() if self.fault == "one reward" else reward,
            terminated,
            truncated,
            info,
        )

    def light(self, rows):
        self.left[rows], self.age[rows] = self.draw(rows.sum()), 0

    def draw(self, count):
        draw = np.random.randint if self.fault == "global" else self.np_random.integers
        return draw(1, 9, count)

    def shown(self):
        return {"left": self.left[:, None].astype(np.float32), "age": self.age.copy()}


class HiddenFuses(Fuses):
    """Its generator is where no attribute leads, as a simulator's in C would be."""

    def reset(self, *, seed=None, options=None):
        self.integers = np.random.default_rng(seed).integers
        return super().reset(seed=seed)

    def draw(self, count):
        return self.integers(1, 9, count)


class SavingFuses(HiddenFuses):
    def get_state(self):
        return self.table, self.ended, self.integers.__self__.bit_generator.state

    def set_state(self, state):
        self.table[:], self.ended, self.integers.__self__.bit_generator.state = state


class Holding(Fuses):
    """`held` is an expression, for an attribute that has no effect yet."""

    def __init__(self, num_envs, held, mode):
        super().__init__(num_envs, mode)
        self.helper = types.SimpleNamespace(held=eval(held))


class Forgetting(Fuses):
    """Its generator is in a global."""

    def reset(self, *, seed=None, options=None):
        GENERATORS[id(self)] = np.random.default_rng(seed)
        return super().reset(seed=seed)

    def draw(self, count):
        return GENERATORS[id(self)].integers(1, 9, count)


class Beacons(Fuses):
    """As `toy_envs.Beacon`."""

    def __init__(self, num_envs, evaluation=False):
        super().__init__(num_envs)
        self.beacon = Path("evaluation.beacon" if evaluation else "collection.beacon")

    def step(self, actions):
        self.beacon.touch()
        time.sleep(0.002)
        return super().step(actions)


gymnasium.register("Beacons-v0", vector_entry_point=Beacons)


class Halving(gymnasium.vector.VectorWrapper):
    """It forgets final_obs."""

    def step(self, actions):
        observation, *rest = self.env.step(actions)
        return observation | {"left": observation["left"] / 2}, *rest
