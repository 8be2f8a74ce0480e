"""Implicit Q-Learning (Kostrikov et al. 2022)."""

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep

from rlhydra.agents.base import CriticAgent
from rlhydra.agents.exploration import StochasticPolicy
from rlhydra.agents.offline import ensemble_value
from rlhydra.agents.updating import Batch, Step, loss_info
from rlhydra.backend.optimizers import adam, decay
from rlhydra.config.types import (
    BelowOne,
    Layers,
    NonNegative,
    Positive,
    PositiveInt,
    Share,
    UnitInterval,
)
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import GaussianActor, Head, Value
from rlhydra.networks.structure import follow

_LARGEST_WEIGHT = 100.0
_LOG_STD_RANGE = (-5.0, 2.0)


class Iql(CriticAgent):
    """Override `td_target`, `critic_losses`, `value_losses` or `actor_losses`."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        networks: Networks = PLAIN,
        *,
        gamma: UnitInterval,
        learning_rate: Positive,
        actor_learning_rate: Positive,
        weight_decay: NonNegative,
        hidden: Layers,
        expectile: BelowOne,
        inverse_temperature: NonNegative,
        critics: PositiveInt,
        tau: Share,
        target_period: PositiveInt,
        actor_learning_rate_decay: bool = False,
        first_form: bool = True,
    ) -> None:
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden)
        self._first_form, self.tau = first_form, tau
        self.actor = self.make_actor(networks.actor(plan))
        self.value = self.make_value(networks.critic(plan, trains_encoder=False))
        self._make_critics(networks.critic(plan), critics, adam(learning_rate))
        self.actor_optimizer = adam(actor_learning_rate)
        self._value_optimizer = adam(learning_rate)
        self.gamma, self._weight_decay, self._target_period = gamma, weight_decay, target_period
        self.expectile, self.inverse_temperature = expectile, inverse_temperature
        self._decaying_rate = actor_learning_rate if actor_learning_rate_decay else None
        policy = StochasticPolicy(time_step_spec, action_spec, self.actor)
        super().__init__(time_step_spec, action_spec, policy)

    def make_actor(self, plan: Architecture) -> Head:
        """Its `at` gives a distribution that has `log_prob`."""
        if self._first_form:
            return GaussianActor(plan, 0)
        return GaussianActor(plan, 0, squash_mean=True, log_std_range=_LOG_STD_RANGE)

    def make_value(self, plan: Architecture) -> Head:
        """Its `at` gives each observation's value, [N]."""
        return Value(plan)

    def set_progress(self, progress: int, budget: int) -> None:
        decay(self.actor_optimizer, self._decaying_rate, progress, budget, cosine=True)

    def td_target(self, batch: Batch) -> tf.Tensor:
        return batch.reward + self.gamma * batch.discount * self.value.at(batch.next_observation)

    def value_losses(self, batch: Batch, advantage: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given by how much its action's value exceeds its state's."""
        return tf.where(advantage > 0, self.expectile, 1 - self.expectile) * tf.square(advantage)

    def actor_losses(self, batch: Batch, advantage: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given the same advantage."""
        weight = tf.minimum(tf.exp(self.inverse_temperature * advantage), _LARGEST_WEIGHT)
        return -self.actor.at(batch.observation).log_prob(batch.action) * weight

    def update(self, batch: Batch, step: Step) -> LossInfo:
        q = ensemble_value(self.target_critics, batch.observation, batch.action)

        def values_objective() -> tuple[tf.Tensor, tf.Tensor]:
            advantage = q - self.value.at(batch.observation)
            return self.value_losses(batch, advantage), advantage

        value_loss, advantage = step.descend(self._value_optimizer, [self.value], values_objective)
        if not self._first_form:  # by the value after its step
            advantage = q - self.value.at(batch.observation)
        actor_loss = step.descend(
            self.actor_optimizer, [self.actor], lambda: self.actor_losses(batch, advantage)
        )
        critic_loss, _ = self.fit_critics(batch, step)
        step.every(self._target_period, follow, self.target_critics, self.critics, self.tau)
        return loss_info(
            critic_loss + value_loss + actor_loss,
            critic_loss=critic_loss,
            value_loss=value_loss,
            actor_loss=actor_loss,
        )
