"""Implicit Q-Learning (Kostrikov et al. 2022)."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.exploration import StochasticPolicy
from rlhydra.agents.offline import Ensemble, Offline, Step
from rlhydra.agents.training import adam, batch_loss, step_counter
from rlhydra.config.types import (
    BelowOne,
    Layers,
    NonNegative,
    Positive,
    PositiveInt,
    Share,
    UnitInterval,
)
from rlhydra.networks.heads import Architecture, GaussianActor, Value

_LARGEST_WEIGHT = 100.0


class IqlInfo(NamedTuple):
    critic_loss: tf.Tensor
    value_loss: tf.Tensor
    actor_loss: tf.Tensor


class Iql(Offline, TFAgent):
    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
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
    ) -> None:
        tf.Module.__init__(self)
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden)
        self._actor, self._value = GaussianActor(plan, initial_log_std=0), Value(plan)
        for network in (self._actor, self._value):
            network.create_variables()
        self._ensemble = Ensemble(plan, critics, learning_rate, 1, tau)
        self._actor_optimizer, self._value_optimizer = (
            adam(actor_learning_rate),
            adam(learning_rate),
        )
        self._gamma, self._weight_decay, self._target_period = gamma, weight_decay, target_period
        self._expectile, self._inverse_temperature = expectile, inverse_temperature
        policy = StochasticPolicy(time_step_spec, action_spec, self._actor)
        super().__init__(
            time_step_spec, action_spec, policy, policy, 2, train_step_counter=step_counter()
        )

    def _update(self, experience: Transition, step: Step) -> LossInfo:
        now, chosen, then = experience
        ensemble = self._ensemble
        logged_value = ensemble.mixed(ensemble.targets, now.observation, chosen.action)

        def values_objective() -> tuple[tf.Tensor, tf.Tensor]:
            advantage = logged_value - self._value(now.observation)[0]
            side = tf.where(advantage > 0, self._expectile, 1 - self._expectile)
            return batch_loss(side * tf.square(advantage), None), advantage

        value_loss, advantage = step.descend(self._value_optimizer, [self._value], values_objective)
        weight = tf.minimum(tf.exp(self._inverse_temperature * advantage), _LARGEST_WEIGHT)
        [actor_loss] = step.descend(
            self._actor_optimizer,
            [self._actor],
            lambda: [-batch_loss(self._actor(now.observation)[0].log_prob(chosen.action), weight)],
        )
        next_value = self._value(then.observation)[0]
        critic_loss = ensemble.fit(
            experience, then.reward + self._gamma * then.discount * next_value, step
        )
        step.every(self._target_period, ensemble.move_targets)
        return LossInfo(
            critic_loss + value_loss + actor_loss, IqlInfo(critic_loss, value_loss, actor_loss)
        )
