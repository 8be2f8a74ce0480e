"""A callback that resets the critics every so many updates (after Nikishin et al. 2022)."""

import rlhydra
from rlhydra.config.types import PositiveInt


class ResetCritics(rlhydra.Callback):
    def __init__(self, every: PositiveInt):
        self.every = every
        self.state["resets"] = 0

    def on_iteration(self, run):
        if run.updates // self.every > self.state["resets"]:
            self.state["resets"] = run.updates // self.every
            agent, fresh = run.agent, run.fresh_agent()
            for networks in (agent.critics, agent.target_critics):
                for network, new in zip(networks, fresh.critics, strict=True):
                    network.set_weights(new.get_weights())
            for moment in agent.critic_optimizer.variables():  # Adam starts again too
                moment.assign(moment * 0)

    def on_row(self, row, run):
        row["resets"] = self.state["resets"]
