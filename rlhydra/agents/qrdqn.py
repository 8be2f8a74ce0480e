"""QR-DQN (Dabney et al. 2018): DQN that learns quantiles of the return."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from rlhydra.agents.dqn import Dqn
from rlhydra.agents.updating import Batch
from rlhydra.config.types import Positive, Several
from rlhydra.networks.architecture import Architecture
from rlhydra.networks.heads import Head
from rlhydra.networks.returns import ActionVectors, quantile_losses


class QrDqn(Dqn):
    """Override `td_target` or `critic_losses`. Values and targets are [N, quantiles].

    targets = r + gamma * quantiles_target(s', argmax_a mean quantiles(s', a))
    """

    def __init__(self, *arguments: Any, quantiles: Several, kappa: Positive, **keys: Any) -> None:
        self._quantiles, self.kappa = quantiles, kappa
        super().__init__(*arguments, **keys)

    def make_critic(self, plan: Architecture) -> Head:
        """Like `ActionVectors`, it has quantiles for every action."""
        return ActionVectors(plan, self._quantiles)

    def td_target(self, batch: Batch) -> tf.Tensor:
        best = tf.argmax(self.critics[0].at(batch.next_observation), -1)
        quantiles = self.target_critics[0].of(batch.next_observation, best)
        return batch.reward[:, None] + self.gamma * batch.discount[:, None] * quantiles

    def critic_losses(self, batch: Batch, q: Sequence[tf.Tensor], target: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(quantile_losses(q[0], target, self.kappa), -1)
