"""Small environments whose right answers are known, and faults that strike at an exact step."""

import itertools
import os
import re
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import gymnasium
import numpy as np
import psutil
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Text, Tuple


def register(cls):
    gymnasium.register(f"{cls.__name__}-v0", cls)
    return cls


def is_probed():
    """Whether this step is one of those that try the environment before a run."""
    frames = traceback.walk_stack(None)
    return any(
        frame.f_code.co_filename.endswith(("envs/probe.py", "engine/inputs.py"))
        for frame, _ in frames
    )


@register
class Counter(gymnasium.Env):
    """Observes (episode, step) and pays 1 a step. Reuses its array, as real ones do."""

    observation_space = Box(0, np.inf, (2,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, length=3, terminates=False):
        self.length, self.terminates = length, terminates
        self.position = np.array([-1, 0], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position[:] = self.position[0] + 1, 0
        return self.position, {}

    def step(self, action):
        self.position[1] += 1
        over = self.position[1] == self.length
        info = {"step": self.position[1]}
        return self.position, 1.0, over and self.terminates, over and not self.terminates, info


@register
class ShortOrLong(Counter):
    """Instances take turns at lasting 1 step and 100."""

    lengths = itertools.cycle([1, 100])

    def __init__(self):
        super().__init__(next(self.lengths), terminates=True)


@register
class Identity(gymnasium.Env):
    """Ten times, pays 1 less the action's distance from the observation. No constant earns 7."""

    observation_space = Box(-0.8, 0.8, (1,))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def step(self, action):
        reward = 1 - self.distance(action)
        self.steps += 1
        return self.draw(), reward, False, self.steps == 10, {}

    def draw(self):
        self.shown = self.np_random.uniform(-0.8, 0.8, 1)
        return self.shown

    def distance(self, action):
        return float(abs(action - self.shown)[0])


@register
class IdentityByChoice(Identity):
    observation_space = action_space = Discrete(4)

    def draw(self):
        self.shown = self.np_random.integers(4)
        return self.shown

    def distance(self, action):
        return float(action != self.shown)


@register
class Drift(gymnasium.Env):
    """A noisy point that is paid for staying near `centre`. Checks its actions' bounds.

    The variable FAULT="step:what" strikes once an instance has made that many steps.
    FAULT_IN narrows it to processes whose command line matches.
    """

    observation_space = Box(-np.inf, np.inf, (2,))
    action_space = Box(np.float32([-0.2, 0]), np.float32([0.2, 10]))
    seeds = []  # noqa: RUF012 - of every reset in this process

    def __init__(self, length=37, centre=0.0, evaluation=False, seeded=True, sleep=0.0, bonus=0.0):
        self.length, self.centre, self.evaluation = length, centre, evaluation
        self.seeded, self.sleep, self.bonus = seeded, sleep, bonus
        self.lifetime = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeded else None)
        self.seeds.append(seed)
        self.point, self.steps = self.np_random.normal(size=2), 0
        return self.observe(), {}

    def step(self, action):
        assert self.allows(action), action
        self.point += self.push(action) + self.np_random.normal(0, 0.05, 2)
        self.steps += 1
        self.lifetime += 1
        if self.sleep:
            time.sleep(self.sleep)
        distance = float(np.abs(self.point).sum())
        outcome = [
            self.observe(),
            self.bonus - distance,
            distance > 4,
            self.steps == self.length,
            {},
        ]
        when, _, what = os.environ.get("FAULT", "").partition(":")
        due = when == str(self.lifetime) and self.evaluation == what.endswith("@evaluation")
        if (
            due
            and re.search(os.environ.get("FAULT_IN", ""), " ".join(sys.argv))
            and not is_probed()
        ):
            strike(what.removesuffix("@evaluation"), outcome)
        return tuple(outcome)

    def allows(self, action):
        """As `action_space.contains`, which would be a third of a step."""
        space = self.action_space
        if not isinstance(space, Box) or getattr(action, "dtype", None) != space.dtype:
            return space.contains(action)
        ranges = zip(space.low.tolist(), action.tolist(), space.high.tolist(), strict=True)
        return action.shape == space.shape and all(low <= x <= high for low, x, high in ranges)

    def push(self, action):
        return np.array([action[0], (action[1] - 5) / 25])

    def observe(self):
        return self.point + self.centre


@register
class Beacon(Drift):
    """Shows in the working directory what it is being stepped for, slowly enough to aim at."""

    def step(self, action):
        if not is_probed():
            Path("evaluation.beacon" if self.evaluation else "collection.beacon").touch()
        time.sleep(0.0005)
        return super().step(action)


@register
class WideBeacon(Beacon):
    """Wide enough for its replay to be saved in pages."""

    observation_space = Box(-np.inf, np.inf, (400,))

    def observe(self):
        return np.tile(self.point, 200)


@register
class GoalBeacon(Beacon):
    observation_space = Dict(
        dict.fromkeys(["observation", "achieved_goal", "desired_goal"], Drift.observation_space)
    )

    def observe(self):
        point = self.point.astype(np.float32)
        return {"observation": point, "achieved_goal": point, "desired_goal": point * 0}

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired).sum(-1)


@register
class DriftByChoice(Drift):
    action_space = Discrete(4, start=-1)

    def push(self, action):
        return 0.2 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]][action])


@register
class Nested(Drift):
    observation_space = Dict(
        z=Tuple([Box(-np.inf, np.inf, (2, 1), np.float64), Discrete(2, start=5)]),
        a=Dict(
            image=Box(0, 255, (6, 6, 3), np.uint8), flags=MultiBinary(2), count=Box(0, 99, (), int)
        ),
    )

    def observe(self):
        inner = {
            "image": np.full((6, 6, 3), self.steps),
            "flags": self.point > 0,
            "count": self.steps,
        }
        return {"a": inner, "z": (self.point[:, None], 5 + self.steps % 2)}


@register
class Levelled(Drift):
    """Never terminates, and shows its level in its observations and its info."""

    level = 0

    def step(self, action):
        observation, reward, _, truncated, _ = super().step(action)
        return observation + self.level, reward, False, truncated, {"level": self.level}


@register
class Hooked(Levelled):
    def set_curriculum(self, params):
        self.level = -params["level"]


@register
class Pixels(gymnasium.Env):
    observation_space = Box(0, 255, (84, 84, 4), np.uint8)
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        return self.np_random.integers(256, size=(84, 84, 4), dtype=np.uint8), 0, False, False, {}


@register
class PixelsByChoice(Pixels):
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.steps = -1
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        return super().step(action)[0], 0, False, self.steps == 10, {}


@register
class Filmed(Drift):
    """Renders large frames of odd sides, and tells its process's memory after each episode."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012

    def __init__(self, render_mode=None, **options):
        super().__init__(**options)
        self.render_mode = render_mode

    def step(self, action):
        observation, reward, _, truncated, _ = super().step(action)
        print("Noise on stdout")
        return observation, reward, False, truncated, {"memory": psutil.Process().memory_info().rss}

    def render(self):
        return np.full((301, 401, 3), [200, 20 * self.steps, 0], np.uint8)


@register
class Wordy(Counter):
    observation_space = Text(5)


def strike(what, outcome):
    words = what.split("-")
    if limit := {"once": 1, "twice": 2}.get(words[-1]):  # or a replacement would meet it again
        if (count := len(list(Path().glob("struck*")))) == limit:
            return
        Path(f"struck{count + 1}").touch()
        words.pop()
    match words:
        case ["self", name]:
            os.kill(os.getpid(), signal.Signals[name])
        case ["parent", name]:
            subprocess.Popen(["sleep", "600"])  # stands for a simulator
            os.kill(os.getppid(), signal.Signals[name])
        case ["raise"]:
            raise ZeroDivisionError("the simulator broke")
        case ["fill", "disk"]:
            subprocess.run("cat /dev/zero >disk/filler 2>/dev/null", shell=True)
        case ["hang"]:
            time.sleep(600)
        case ["wait"]:  # until the test lets it go on
            Path(f"waiting{os.getpid()}").touch()
            while not Path("go").exists():
                time.sleep(0.05)
        case ["nan", "observation"]:
            outcome[0] = np.array([np.nan, 0])
        case ["nan", "reward"]:
            outcome[1] = np.nan
        case ["huge", "reward"]:
            outcome[1] = 1e30
        case ["wrong", "shape"]:
            outcome[0] = np.zeros(3)
        case _:
            raise NotImplementedError(what)


def _die_in_the_middle_of(checkpoint):
    def watch(event, arguments):
        if event == "open" and str(arguments[0]).endswith(f".{checkpoint}.partial/replay.bin"):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


if checkpoint := os.environ.get("DIE_SAVING"):
    _die_in_the_middle_of(checkpoint)


class Affine(gymnasium.RewardWrapper):
    def __init__(self, env, scale, shift):
        super().__init__(env)
        self.scale, self.shift = scale, shift

    def reward(self, reward):
        return float(reward) * self.scale + self.shift


class Costly(gymnasium.Wrapper):
    """A step costs 1 if the first number of its action is positive."""

    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, info | {"cost": float(np.ravel(action)[0] > 0)}


@register
class Informing(Drift):
    """Its info tells of the place that the step led to. `fault` spoils that of step 5."""

    def __init__(self, fault=None, **keys):
        super().__init__(**keys)
        self.fault = fault

    def step(self, action):
        *outcome, _ = super().step(action)
        info = {"cost": self.point[0], "sim": {"place": self.point}, "a/b": True, "word": "up"}
        if self.steps == 5 and self.fault and not is_probed():
            info["cost"] = {"missing": None, "shape": [1, 2], "endless": np.inf}[self.fault]
        return *outcome, info


@register
class InformingGoal(Informing, GoalBeacon):
    def step(self, action):
        observation, _, _, truncated, info = super().step(action)
        reward = self.compute_reward(observation["achieved_goal"], observation["desired_goal"], {})
        return observation, reward, False, truncated, info


@register
class Gusts(gymnasium.Env):
    """Pays for repeating what is seen. A gust that only `state` shows drowns that in noise."""

    observation_space = Dict(seen=Box(-1, 1, (1,)), state=Box(-1, 1, (1,)))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen, self.state = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32)
        return {"seen": self.seen, "state": self.state}, {}

    def step(self, action):
        reward = 1 - abs(action - self.seen)[0] + 30 * self.state[0]
        return {"seen": self.seen, "state": self.state}, reward, True, False, {}
