"""TQC (Kuznetsov et al. 2020): SAC with quantile critics, whose highest targets are dropped."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from rlhydra.agents.sac import Sac
from rlhydra.agents.updating import Batch
from rlhydra.config.types import Count, Several
from rlhydra.errors import ConfigError
from rlhydra.networks.architecture import Architecture
from rlhydra.networks.heads import Head
from rlhydra.networks.returns import VectorCritic, quantile_losses


class Tqc(Sac):
    """Override `td_target`, `critic_losses` or `actor_losses`. A critic's value is [N, quantiles].

    targets = r + gamma * (z - temperature * log pi(a' | s')), for all but the highest quantiles z
    of the target critics together
    """

    def __init__(self, *arguments: Any, quantiles: Several, dropped: Count, **keys: Any) -> None:
        if dropped >= quantiles:
            raise ConfigError(f"agent.dropped: there are only {quantiles} agent.quantiles")
        if keys["critics_in_target"] != keys["critics"]:
            raise ConfigError("agent.critics_in_target: TQC pools all of agent.critics")
        self._quantiles, self._kept = quantiles, (quantiles - dropped) * keys["critics"]
        self._with_entropy = keys["entropy_in_target"]
        super().__init__(*arguments, **keys)

    def make_critic(self, plan: Architecture) -> Head:
        """Like `VectorCritic`, it has quantiles for an observation and an action."""
        return VectorCritic(plan, self._quantiles)

    def td_target(self, batch: Batch) -> tf.Tensor:
        action, log_pi = self.actor.at(batch.next_observation).draw(self.generator)
        pooled = tf.concat([c.of(batch.next_observation, action) for c in self.target_critics], -1)
        kept = -tf.math.top_k(-pooled, self._kept).values
        if self._with_entropy:
            kept -= self.temperature * log_pi[:, None]
        reward = self.reward_scale * batch.reward
        return reward[:, None] + self.gamma * batch.discount[:, None] * kept

    def critic_losses(self, batch: Batch, q: Sequence[tf.Tensor], target: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean([quantile_losses(own, target) for own in q], (0, 2))
