"""Soft Actor-Critic on TF-Agents' `SacAgent`.

The losses are the stock agent's. They are written out again so that noise comes from a
checkpointed generator, memories start from their stored states, and the temperature reuses the
actor's forward pass.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.sac.sac_agent import SacAgent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.exploration import StochasticPolicy
from rlhydra.agents.training import (
    adam,
    batch_loss,
    descend,
    every,
    flat,
    follow,
    lowest,
    lowest_for_actor,
    steer_temperature,
    step_counter,
    twin_error,
    weighted_mean,
)
from rlhydra.config.types import Finite, Layers, Positive, PositiveInt, Share, UnitInterval
from rlhydra.networks.heads import Architecture, Critic, SquashedActor
from rlhydra.seeding import draw_seed


class SacInfo(NamedTuple):
    critic_loss: tf.Tensor
    actor_loss: tf.Tensor
    alpha_loss: tf.Tensor
    temperature: tf.Tensor
    entropy: tf.Tensor
    td_error: tf.Tensor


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
        recurrent: bool,
        memory_size: PositiveInt,
        tau: Share,
        target_period: PositiveInt,
        reward_scale: Positive,
        gradient_clipping: Positive | None,
        initial_temperature: Positive,
        target_entropy: Finite | None,
    ) -> None:
        memory = memory_size if recurrent else None
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden, memory=memory)
        super().__init__(
            time_step_spec,
            action_spec,
            actor_network=SquashedActor(plan),
            critic_network=Critic(plan),
            critic_network_2=Critic(plan),
            target_critic_network=Critic(plan),
            target_critic_network_2=Critic(plan),
            actor_optimizer=adam(learning_rate, clipnorm=gradient_clipping),
            critic_optimizer=adam(learning_rate, clipnorm=gradient_clipping),
            alpha_optimizer=adam(learning_rate, clipnorm=gradient_clipping),
            gamma=gamma,
            target_update_tau=tau,
            target_update_period=target_period,
            reward_scale_factor=reward_scale,
            initial_log_alpha=math.log(initial_temperature),
            target_entropy=-action_spec.shape[0] if target_entropy is None else target_entropy,
            train_step_counter=step_counter(),
        )
        critics = (self._critic_network_1, self._critic_network_2)
        self._collect_policy = StochasticPolicy(
            time_step_spec, action_spec, self._actor_network, critics
        )
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))

    def _train(self, experience: Transition, weights: tf.Tensor | None) -> LossInfo:
        _, chosen, then = experience
        actor = self._actor_network
        critics = (self._critic_network_1, self._critic_network_2)
        targets = (self._target_critic_network_1, self._target_critic_network_2)
        actor_state, *states = chosen.state or ((), (), ())
        temperature = tf.exp(self._log_alpha)

        next_policy = actor.output_for(actor.after(experience, actor_state))
        next_action, next_log_pi = next_policy.draw(self._generator)
        next_features = [t.after(experience, s) for t, s in zip(targets, states, strict=True)]
        next_value = lowest(targets, next_features, next_action) - temperature * next_log_pi
        reward = self._reward_scale_factor * flat(then.reward)
        target = reward + self._gamma * flat(then.discount) * next_value

        def features() -> list[tf.Tensor]:
            return [c.before(experience, s) for c, s in zip(critics, states, strict=True)]

        def critics_objective() -> tuple[tf.Tensor, tf.Tensor]:
            errors = [
                c.value(f, chosen.action) - target for c, f in zip(critics, features(), strict=True)
            ]
            squares = tf.square(errors[0]) + tf.square(errors[1])
            return 0.5 * batch_loss(squares, weights), twin_error(errors)

        def actors_objective() -> tuple[tf.Tensor, tf.Tensor]:
            policy = actor.output_for(actor.before(experience, actor_state))
            action, log_pi = policy.draw(self._generator)
            value = lowest_for_actor(critics, features(), action)
            return batch_loss(temperature * log_pi - value, weights), log_pi

        critic_loss, td_error = descend(self._critic_optimizer, critics, critics_objective)
        actor_loss, log_pi = descend(self._actor_optimizer, [actor], actors_objective)
        excess = -log_pi - self._target_entropy
        alpha_loss = steer_temperature(self._alpha_optimizer, self._log_alpha, excess, weights)

        self.train_step_counter.assign_add(1)
        every(
            self._target_update_period,
            self.train_step_counter,
            lambda: follow(targets, critics, self._target_update_tau),
        )
        entropy = weighted_mean(-log_pi, weights)
        info = SacInfo(critic_loss, actor_loss, alpha_loss, temperature, entropy, td_error)
        return LossInfo(critic_loss + actor_loss + alpha_loss, info)
