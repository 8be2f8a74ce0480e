"""TD3 with a cloning term and standardised observations (Fujimoto and Gu 2021)."""

from typing import Any

import tensorflow as tf

from rlhydra.agents.td3 import Td3
from rlhydra.agents.updating import Batch
from rlhydra.backend.optimizers import adam
from rlhydra.config.types import NonNegative, Positive, PositiveInt


class Td3Bc(Td3):
    """Override `td_target`, `critic_losses` or `actor_losses`.

    actor's loss = (actor(s) - a)^2 - alpha * Q_1(s, actor(s)) / mean |Q_1|
    """

    def __init__(
        self,
        *arguments: Any,
        alpha: NonNegative,
        actor_learning_rate: Positive,
        weight_decay: NonNegative,
        critics: PositiveInt,
        exploration_noise: NonNegative = 0.0,
        **keys: Any,
    ) -> None:
        self._critic_count = critics
        super().__init__(
            *arguments, exploration_noise=exploration_noise, gradient_clipping=None, **keys
        )
        self.actor_optimizer = adam(actor_learning_rate)
        self.alpha, self._weight_decay = alpha, weight_decay

    def actor_losses(self, batch: Batch, action: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given the actor's own `action`, [N, A]."""
        q = self.critics[0].at(batch.observation, action)
        scale = tf.stop_gradient(tf.math.divide_no_nan(self.alpha, tf.reduce_mean(tf.abs(q))))
        return tf.reduce_mean(tf.square(action - batch.action), -1) - scale * q
