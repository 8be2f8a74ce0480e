"""ReBRAC (Tarasov et al. 2023): TD3+BC with a penalty in the target too, and LayerNorm critics."""

import dataclasses
from typing import Any

import tensorflow as tf

from rlhydra.agents.offline import ensemble_value
from rlhydra.agents.td3_bc import Td3Bc
from rlhydra.agents.updating import Batch
from rlhydra.config.types import NonNegative
from rlhydra.networks.architecture import Architecture


class Rebrac(Td3Bc):
    """Override `td_target`, `critic_losses` or `actor_losses`."""

    needs_next_action = True

    def __init__(
        self, *arguments: Any, actor_penalty: NonNegative, critic_penalty: NonNegative, **keys: Any
    ) -> None:
        super().__init__(*arguments, alpha=1.0, **keys)
        self.actor_penalty, self.critic_penalty = actor_penalty, critic_penalty

    def critic_plan(self, plan: Architecture) -> Architecture:
        return dataclasses.replace(plan, layer_norm=True, norm_place="after")

    def next_value(self, batch: Batch, action: tf.Tensor) -> tf.Tensor:
        distance = tf.reduce_sum(tf.square(action - batch.extras["next_action"]), -1)
        return super().next_value(batch, action) - self.critic_penalty * distance

    def actor_losses(self, batch: Batch, action: tf.Tensor) -> tf.Tensor:
        q = ensemble_value(self.critics, batch.observation, action)
        distance = tf.reduce_sum(tf.square(action - batch.action), -1)
        size = tf.stop_gradient(tf.reduce_mean(tf.abs(q)))
        return self.actor_penalty * distance - tf.math.divide_no_nan(q, size)
