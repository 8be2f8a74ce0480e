"""PettingZoo environments whose best play and transitions can be worked out by hand."""

import os

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv, ParallelEnv


def count_step(env):
    """FAULT="step:what" strikes as it does in toy_envs, which needs more than PettingZoo."""
    env.lifetime = getattr(env, "lifetime", 0) + 1
    when, _, what = os.environ.get("FAULT", "").partition(":")
    if when == str(env.lifetime):
        import toy_envs

        if not toy_envs.is_probed():
            toy_envs.strike(what, [])


class Relay(ParallelEnv):
    """Four steps. `early` dies after two, `late` joins then, and `steady` is there throughout.

    Each sees a cue, and is paid 1 for its first action if that is 0, and else for its last.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, continuous=False, cues=None, fault=None, render_mode=None):
        self.possible_agents = ["early", "steady", "late"]
        self.sizes = dict(zip(self.possible_agents, (2, 3, 1), strict=True))
        spaces = [Discrete(2), Discrete(3, start=1), Discrete(4)]
        if continuous:
            spaces = [Box(0, 1, (1,)), Box(-2, 2, (2,)), Box(5, 6, (1, 3))]
        self.actions = dict(zip(self.possible_agents, spaces, strict=True))
        self.cues, self.fault, self.render_mode = cues, fault, render_mode
        if fault == "mixed":
            self.actions["late"] = Box(-1, 1, (2,))

    def observation_space(self, agent):
        return Box(0, 9, (self.sizes[agent],))

    def action_space(self, agent):
        return self.actions[agent]

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(None if self.fault == "unseeded" else seed)
        self.agents, self.time = ["early", "steady"], 0
        return self.observe(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        count_step(self)
        assert all(self.actions[agent].contains(action) for agent, action in actions.items())
        rewards = {agent: self.pay(agent, action) for agent, action in actions.items()}
        self.time += 1
        shown = [*self.agents, *["late"] * (self.time == 2)]
        terminations = {agent: agent == "early" and self.time == 2 for agent in shown}
        truncations = dict.fromkeys(shown, self.time == 4)
        self.agents = [a for a in shown if not (terminations[a] or truncations[a])]
        infos = {agent: {"paid": rewards.get(agent, 0)} for agent in shown}
        observations = self.observe(shown)
        match self.fault:
            case "unflagged":
                terminations = dict.fromkeys(shown, False)
            case "stranger" if self.time == 3:
                self.agents.append("stranger")
            case "unpaid":
                rewards["steady"] = np.nan
            case "shape":
                observations["steady"] = np.zeros(2)
            case "late_mask" if "late" in shown:
                infos["late"]["action_mask"] = np.int8([1, 0, 0, 0])
            case "four":
                return observations, rewards, terminations, infos
        return observations, rewards, terminations, truncations, infos

    def pay(self, agent, action):
        space = self.actions[agent]
        if isinstance(space, Box):
            return -float(np.abs(action - (space.high if self.cue else space.low)).mean())
        return float(action == space.start + self.cue * (space.n - 1))

    def observe(self, agents):
        self.cue = self.cues[self.time] if self.cues else self.rng.integers(2)
        return {a: np.float32([self.cue, self.time, 9][: self.sizes[a]]) for a in agents}

    def render(self):
        return np.full((8, 8, 3), 50 * self.time, np.uint8)


class RelayWithState(Relay):
    def state(self):
        return np.array([10.0 + self.time])


class Nim(AECEnv):
    """Players take one or two stones, and the last stone wins. The loser hears of it afterwards.

    The action is the number taken less one. Leaving a multiple of three wins.
    """

    metadata = {}  # noqa: RUF012

    def __init__(self, stones=(4, 5, 7, 8), mask_in_info=False, fault=None):
        self.possible_agents = ["first", "second"]
        self.stones, self.mask_in_info, self.fault = stones, mask_in_info, fault

    def observation_space(self, agent):
        if self.mask_in_info:
            return Discrete(9)
        return Dict({"observation": Discrete(9), "action_mask": Box(0, 1, (2,), np.int8)})

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.left = int(np.random.default_rng(seed).choice(self.stones))
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.tell()

    def observe(self, agent):
        if self.mask_in_info:
            return self.left
        return {"observation": self.left, "action_mask": self.mask(agent)}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert self.mask(mover)[action]
        count_step(self)
        self.left -= action + 1
        [self.agent_selection] = set(self.agents) - {mover}
        self._cumulative_rewards[mover] = 0
        if not self.left:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            if self.fault == "abrupt":
                self.agents = []
        if self.fault != "unaccumulated":
            self._accumulate_rewards()
        return self.tell()

    def mask(self, agent):
        return np.int8([self.left > 0, self.left > 1]) * (agent == self.agent_selection)

    def tell(self):
        masks = {agent: {"action_mask": self.mask(agent)} for agent in self.agents}
        self.infos = {agent: masks[agent] if self.mask_in_info else {} for agent in self.agents}
