"""Conservative Q-Learning (Kumar et al. 2020)."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies.actor_policy import ActorPolicy
from tf_agents.trajectories import TimeStep

from rlhydra.agents.base import CriticAgent
from rlhydra.agents.updating import Batch, Step, loss_info, total
from rlhydra.backend.optimizers import adam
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
from rlhydra.networks.heads import Head, SquashedActor
from rlhydra.networks.structure import follow
from rlhydra.seeding import draw_seed


class Cql(CriticAgent):
    """Override `td_target`, `critic_losses` or `actor_losses`. The conservative term is added.

    That term is alpha * (log sum_a exp Q(s, a) - Q(s, logged action)).
    """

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
        self.actor = self.make_actor(networks.actor(plan))
        self._make_critics(networks.critic(plan), 2, adam(learning_rate))
        self._log_alpha = tf.Variable(math.log(initial_temperature), name="log_temperature")
        self.actor_optimizer = adam(actor_learning_rate)
        self._alpha_optimizer, self._target_entropy = adam(actor_learning_rate), -plan.action_size
        self._samples, self._target_period = samples, target_period
        self._weight_decay = weight_decay
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        self.alpha, self.gamma, self.tau = alpha, gamma, tau
        policy = ActorPolicy(time_step_spec, action_spec, self.actor)
        super().__init__(time_step_spec, action_spec, policy)

    def make_actor(self, plan: Architecture) -> Head:
        """Its `at` gives a distribution that has `draw`."""
        return SquashedActor(plan)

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
        sampled, log_pi = policy.draw(self.generator, self._samples)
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
        step.every(self._target_period, follow, self.target_critics, self.critics, self.tau)
        return loss_info(
            both + actor_loss,
            critic_loss=critic_loss,
            conservative_loss=gap,
            actor_loss=actor_loss,
            temperature=temperature,
        )
