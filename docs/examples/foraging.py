"""Level-based foraging as a ParallelEnv. Its package gives a tuple with an entry for each agent."""

import gymnasium
from pettingzoo import ParallelEnv


class Foraging(ParallelEnv):
    def __init__(self, task: str = "Foraging-8x8-2p-2f-v3"):
        self.world = gymnasium.make(f"lbforaging:{task}", disable_env_checker=True).unwrapped
        self.possible_agents = list(range(len(self.world.players)))

    def observation_space(self, agent):
        return self.world.observation_space[agent]

    def action_space(self, agent):
        return self.world.action_space[agent]

    def reset(self, seed=None, options=None):
        for player in self.world.players:
            player.position = None  # or the last episode would change where they start
        observations, _ = self.world.reset(seed=seed)
        self.agents = list(self.possible_agents)
        return dict(enumerate(observations)), {agent: {} for agent in self.agents}

    def step(self, actions):
        observations, rewards, over, _, _ = self.world.step([actions[a] for a in self.agents])
        # The package calls its time limit a termination. Only an empty field is one.
        eaten = not self.world.field.any()
        flags = [dict.fromkeys(self.agents, flag) for flag in (eaten, over and not eaten)]
        infos = {agent: {} for agent in self.agents}
        self.agents = [] if over else self.agents
        return dict(enumerate(observations)), dict(enumerate(rewards)), *flags, infos
