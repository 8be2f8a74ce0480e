"""Conservative Q-Learning (Kumar et al. 2020) on TF-Agents' `CqlSacAgent`.

The losses are the stock agent's, written out so that noise comes from a checkpointed generator.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.cql.cql_sac_agent import CqlSacAgent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep

from rlhydra.agents.base import CriticAgent, alias
from rlhydra.agents.training import (
    adam,
    follow,
    step_counter,
    total,
)
from rlhydra.agents.updating import Batch, Step
from rlhydra.config.types import (
    Fixed,
    Layers,
    NonNegative,
    Positive,
    PositiveInt,
    Share,
    UnitInterval,
)
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import Critic, SquashedActor
from rlhydra.seeding import draw_seed


class CqlInfo(NamedTuple):
    critic_loss: tf.Tensor
    conservative_loss: tf.Tensor
    actor_loss: tf.Tensor
    temperature: tf.Tensor


class Cql(CriticAgent, CqlSacAgent):
    """Override `td_target`, `critic_losses` or `actor_losses`. The conservative term is added."""

    actor = alias("_actor_network")
    critics = alias("_critic_network_1", "_critic_network_2")
    target_critics = alias("_target_critic_network_1", "_target_critic_network_2")
    actor_optimizer, critic_optimizer = alias("_actor_optimizer"), alias("_critic_optimizer")

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        networks: Networks = PLAIN,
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
        initial_temperature: Fixed[Positive],
    ) -> None:
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden)
        actor, critic = networks.actor(plan), networks.critic(plan)
        CqlSacAgent.__init__(
            self,
            time_step_spec,
            action_spec,
            actor_network=SquashedActor(actor),
            critic_network=Critic(critic),
            critic_network_2=Critic(critic),
            target_critic_network=Critic(critic.for_targets()),
            target_critic_network_2=Critic(critic.for_targets()),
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
        self.alpha, self.gamma, self.tau = alpha, gamma, tau

    @property
    def temperature(self) -> tf.Tensor:
        return tf.exp(self._log_alpha)

    def td_target(self, batch: Batch) -> tf.Tensor:
        action, _ = self.actor.at(batch.next_observation).draw(self.generator)
        next_q = tf.minimum(*(c.at(batch.next_observation, action) for c in self.target_critics))
        return batch.reward + self.gamma * batch.discount * next_q

    def critic_losses(self, batch: Batch, q: Sequence[tf.Tensor], target: tf.Tensor) -> tf.Tensor:
        return 0.5 * super().critic_losses(batch, q, target)

    def actor_losses(self, batch: Batch, action: tf.Tensor, log_pi: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given the actor's own `action`, [N, A], and its log-density."""
        q = tf.minimum(*(critic.at(batch.observation, action) for critic in self.critics))
        return self.temperature * log_pi - q

    def update(self, batch: Batch, step: Step) -> LossInfo:
        temperature = self.temperature
        target = tf.ensure_shape(self.td_target(batch), batch.reward.shape)
        # The soft maximum over all actions, by importance sampling from two distributions.
        policy = self.actor.at(batch.observation)
        sampled, log_pi = policy.draw(self.generator, self._num_cql_samples)
        others = tf.concat([sampled, self.generator.uniform(tf.shape(sampled), -1, 1)], 0)
        log_uniform = tf.fill(tf.shape(log_pi), -self.action_spec.shape[0] * math.log(2))
        log_density = tf.concat([log_pi, log_uniform], 0)

        def critics_objective() -> tuple[tf.Tensor, ...]:
            q = self.q_values(batch)
            gaps = [
                tf.reduce_logsumexp(critic.at(batch.observation, others) - log_density, 0) - value
                for critic, value in zip(self.critics, q, strict=True)
            ]
            fit, gap = step.mean(self.critic_losses(batch, q, target)), 0.5 * step.mean(total(gaps))
            return fit + self.alpha * gap, fit, gap

        def actors_objective() -> tuple[tf.Tensor, tf.Tensor]:
            action, log_pi = self.actor.at(batch.observation).draw(self.generator)
            return self.actor_losses(batch, action, log_pi), log_pi

        both, critic_loss, gap = step.descend(
            self.critic_optimizer, self.critics, critics_objective
        )
        actor_loss, own_log_pi = step.descend(self.actor_optimizer, [self.actor], actors_objective)
        excess = -own_log_pi - self._target_entropy
        step.steer_temperature(self._alpha_optimizer, self._log_alpha, excess)
        step.every(self._target_update_period, follow, self.target_critics, self.critics, self.tau)
        return LossInfo(both + actor_loss, CqlInfo(critic_loss, gap, actor_loss, temperature))
