"""Soft Actor-Critic on TF-Agents' `SacAgent`.

The losses are the stock agent's. They are written out again so that noise comes from a
checkpointed generator, and so that the temperature reuses the actor's forward pass.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.sac.sac_agent import SacAgent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.config.types import Finite, Layers, Positive, PositiveInt, Share, UnitInterval
from rlhydra.networks.heads import Critic, SquashedActor
from rlhydra.seeding import draw_seed


class SacInfo(NamedTuple):
    critic_loss: tf.Tensor
    actor_loss: tf.Tensor
    alpha_loss: tf.Tensor
    temperature: tf.Tensor
    entropy: tf.Tensor


class Sac(SacAgent):
    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        *,
        gamma: UnitInterval,
        learning_rate: Positive,
        hidden: Layers,
        tau: Share,
        target_period: PositiveInt,
        reward_scale: Positive,
        gradient_clipping: Positive | None,
        initial_temperature: Positive,
        target_entropy: Finite | None,
    ) -> None:
        shape = (time_step_spec.observation, action_spec, rng, hidden)
        super().__init__(
            time_step_spec,
            action_spec,
            actor_network=SquashedActor(*shape),
            critic_network=Critic(*shape),
            critic_network_2=Critic(*shape),
            target_critic_network=Critic(*shape),
            target_critic_network_2=Critic(*shape),
            # The legacy Adam is one fused operation per variable; the newer one is slower.
            actor_optimizer=tf.keras.optimizers.legacy.Adam(learning_rate),
            critic_optimizer=tf.keras.optimizers.legacy.Adam(learning_rate),
            alpha_optimizer=tf.keras.optimizers.legacy.Adam(learning_rate),
            gamma=gamma,
            target_update_tau=tau,
            target_update_period=target_period,
            reward_scale_factor=reward_scale,
            gradient_clipping=gradient_clipping,
            initial_log_alpha=math.log(initial_temperature),
            target_entropy=-action_spec.shape[0] if target_entropy is None else target_entropy,
            train_step_counter=tf.Variable(0, dtype=tf.int64, trainable=False),
        )
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))

    def _train(self, experience: Transition, weights: tf.Tensor | None) -> LossInfo:
        now, chosen, then = experience
        temperature = tf.exp(self._log_alpha)
        critics = (self._critic_network_1, self._critic_network_2)
        targets = (self._target_critic_network_1, self._target_critic_network_2)

        next_action, next_log_pi = self._actions_and_log_probs(then)
        next_value = _lowest(targets, then, next_action) - temperature * next_log_pi
        target = self._reward_scale_factor * then.reward + self._gamma * then.discount * next_value
        with tf.GradientTape() as tape:
            errors = [critic((now.observation, chosen.action))[0] - target for critic in critics]
            critic_loss = 0.5 * _mean(tf.square(errors[0]) + tf.square(errors[1]), weights)
        variables = [v for critic in critics for v in critic.trainable_variables]
        self._apply_gradients(
            tape.gradient(critic_loss, variables), variables, self._critic_optimizer
        )

        variables = self._actor_network.trainable_variables
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            action, log_pi = self._actions_and_log_probs(now)
            actor_loss = _mean(temperature * log_pi - _lowest(critics, now, action), weights)
        self._apply_gradients(
            tape.gradient(actor_loss, variables), variables, self._actor_optimizer
        )

        # The loss is linear in log(temperature), so the excess entropy is its gradient.
        excess_entropy = _mean(-log_pi - self._target_entropy, weights)
        alpha_loss = self._log_alpha * excess_entropy
        self._apply_gradients([excess_entropy], [self._log_alpha], self._alpha_optimizer)

        self.train_step_counter.assign_add(1)
        self._update_target()
        info = SacInfo(critic_loss, actor_loss, alpha_loss, temperature, _mean(-log_pi, None))
        return LossInfo(critic_loss + actor_loss + alpha_loss, info)

    def _actions_and_log_probs(
        self, time_steps: TimeStep, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return self._actor_network(time_steps.observation)[0].draw(self._generator)


def _lowest(critics: Any, time_step: TimeStep, action: tf.Tensor) -> tf.Tensor:
    return tf.minimum(*(critic((time_step.observation, action))[0] for critic in critics))


def _mean(values: tf.Tensor, weights: tf.Tensor | None) -> tf.Tensor:
    return tf.reduce_mean(values if weights is None else values * weights)
