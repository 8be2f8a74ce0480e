"""Conservative Q-Learning (Kumar et al. 2020) on TF-Agents' `CqlSacAgent`.

The losses are the stock agent's, written out so that noise comes from a checkpointed generator.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.cql.cql_sac_agent import CqlSacAgent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.offline import Offline, Step, value_of_samples
from rlhydra.agents.training import (
    adam,
    batch_loss,
    follow,
    lowest,
    steer_temperature,
    step_counter,
)
from rlhydra.config.types import Layers, NonNegative, Positive, PositiveInt, Share, UnitInterval
from rlhydra.networks.heads import Architecture, Critic, SquashedActor
from rlhydra.seeding import draw_seed


class CqlInfo(NamedTuple):
    critic_loss: tf.Tensor
    conservative_loss: tf.Tensor
    actor_loss: tf.Tensor
    temperature: tf.Tensor


class Cql(Offline, CqlSacAgent):
    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        *,
        alpha: NonNegative,
        samples: PositiveInt,
        gamma: UnitInterval,
        learning_rate: Positive,
        actor_learning_rate: Positive,
        weight_decay: NonNegative,
        hidden: Layers,
        tau: Share,
        target_period: PositiveInt,
        initial_temperature: Positive,
    ) -> None:
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden)
        names = (
            "critic_network",
            "critic_network_2",
            "target_critic_network",
            "target_critic_network_2",
        )
        super().__init__(
            time_step_spec,
            action_spec,
            actor_network=SquashedActor(plan),
            **{name: Critic(plan) for name in names},
            actor_optimizer=adam(actor_learning_rate),
            critic_optimizer=adam(learning_rate),
            alpha_optimizer=adam(actor_learning_rate),
            cql_alpha=alpha,
            num_cql_samples=samples,
            include_critic_entropy_term=False,
            use_lagrange_cql_alpha=False,
            gamma=gamma,
            target_update_tau=tau,
            target_update_period=target_period,
            initial_log_alpha=math.log(initial_temperature),
            target_entropy=-plan.action_size,
            train_step_counter=step_counter(),
        )
        self._weight_decay = weight_decay
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))

    def _update(self, experience: Transition, step: Step) -> LossInfo:
        now, chosen, then = experience
        actor, temperature = self._actor_network, tf.exp(self._log_alpha)
        critics = (self._critic_network_1, self._critic_network_2)
        targets = (self._target_critic_network_1, self._target_critic_network_2)

        next_action, _ = actor(then.observation)[0].draw(self._generator)
        next_value = lowest(targets, [net.after(experience) for net in targets], next_action)
        target = then.reward + self._gamma * then.discount * next_value
        # The soft maximum over all actions, by importance sampling from two distributions.
        sampled, log_pi = actor(now.observation)[0].draw(self._generator, self._num_cql_samples)
        others = tf.concat([sampled, self._generator.uniform(tf.shape(sampled), -1, 1)], 0)
        log_uniform = tf.fill(tf.shape(log_pi), -self.action_spec.shape[0] * math.log(2))
        log_density = tf.concat([log_pi, log_uniform], 0)

        def critics_objective() -> tuple[tf.Tensor, ...]:
            squares = gaps = 0.0
            for critic in critics:
                value = critic((now.observation, chosen.action))[0]
                squares += tf.square(value - target)
                elsewhere = value_of_samples(critic, now.observation, others)
                gaps += tf.reduce_logsumexp(elsewhere - log_density, 0) - value
            fit, gap = 0.5 * batch_loss(squares, None), 0.5 * batch_loss(gaps, None)
            return fit + self._cql_alpha * gap, fit, gap

        def actors_objective() -> tuple[tf.Tensor, tf.Tensor]:
            action, log_pi = actor(now.observation)[0].draw(self._generator)
            value = lowest(critics, [net.before(experience) for net in critics], action)
            return batch_loss(temperature * log_pi - value, None), log_pi

        both, critic_loss, gap = step.descend(self._critic_optimizer, critics, critics_objective)
        actor_loss, own_log_pi = step.descend(self._actor_optimizer, [actor], actors_objective)
        if step.learning:
            excess = -own_log_pi - self._target_entropy
            steer_temperature(self._alpha_optimizer, self._log_alpha, excess, None)
        step.every(
            self._target_update_period, lambda: follow(targets, critics, self._target_update_tau)
        )
        return LossInfo(both + actor_loss, CqlInfo(critic_loss, gap, actor_loss, temperature))
