"""TD3 with a cloning term and standardised observations (Fujimoto and Gu 2021)."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.policies.actor_policy import ActorPolicy
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.offline import Ensemble, Offline, Step, copy_weights
from rlhydra.agents.td3 import smoothed
from rlhydra.agents.training import adam, batch_loss, follow, last_value, step_counter
from rlhydra.config.types import Layers, NonNegative, Positive, PositiveInt, Share, UnitInterval
from rlhydra.networks.encoders import numbers
from rlhydra.networks.heads import Architecture, DeterministicActor
from rlhydra.networks.normalization import Moments, Normalizer
from rlhydra.seeding import draw_seed


class Td3BcInfo(NamedTuple):
    critic_loss: tf.Tensor
    actor_loss: tf.Tensor


class Td3Bc(Offline, TFAgent):
    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        *,
        alpha: NonNegative,
        gamma: UnitInterval,
        learning_rate: Positive,
        actor_learning_rate: Positive,
        weight_decay: NonNegative,
        hidden: Layers,
        critics: PositiveInt,
        tau: Share,
        policy_delay: PositiveInt,
        target_noise: NonNegative,
        target_noise_clip: NonNegative,
        normalize_observations: bool,
    ) -> None:
        tf.Module.__init__(self)
        self._normalizer = Normalizer() if normalize_observations else None
        plan = Architecture(
            time_step_spec.observation, action_spec, rng, hidden, normalizer=self._normalizer
        )
        self._actor, self._target_actor = DeterministicActor(plan), DeterministicActor(plan)
        copy_weights(self._target_actor, self._actor)
        self._ensemble = Ensemble(plan, critics, learning_rate, 1, tau)
        self._actor_optimizer = adam(actor_learning_rate)
        self._alpha, self._gamma, self._weight_decay = alpha, gamma, weight_decay
        self._tau, self._policy_delay = tau, policy_delay
        self._noise, self._noise_clip = target_noise, target_noise_clip
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        self._last_actor_loss = last_value()
        policy = ActorPolicy(time_step_spec, action_spec, self._actor)
        super().__init__(
            time_step_spec, action_spec, policy, policy, 2, train_step_counter=step_counter()
        )

    def begin_run(self, observations: Iterable[Any]) -> None:
        if self._normalizer is None or not self._normalizer.built:  # or there are no numbers
            return
        moments = Moments(self._normalizer.variables[0].shape)
        for piece in observations:
            moments.update(numbers(self.time_step_spec.observation, piece))
        self._normalizer.adopt(moments)

    def _update(self, experience: Transition, step: Step) -> LossInfo:
        now, chosen, then = experience
        ensemble = self._ensemble
        next_action = self._target_actor(then.observation)[0]
        next_action = smoothed(next_action, self._generator, self._noise, self._noise_clip)
        next_value = ensemble.mixed(ensemble.targets, then.observation, next_action)
        critic_loss = ensemble.fit(
            experience, then.reward + self._gamma * then.discount * next_value, step
        )

        def move_actor_and_targets(*pair: Any) -> None:
            [loss] = step.descend(
                self._actor_optimizer, [self._actor], lambda: [self._actor_loss(*pair)]
            )
            self._last_actor_loss.assign(loss)
            follow([self._target_actor], [self._actor], self._tau)
            ensemble.move_targets()

        pair = (now.observation, chosen.action)
        step.every(self._policy_delay, move_actor_and_targets, *pair)
        actor_loss = (
            self._last_actor_loss.read_value() if step.learning else self._actor_loss(*pair)
        )
        return LossInfo(critic_loss + actor_loss, Td3BcInfo(critic_loss, actor_loss))

    def _actor_loss(self, observation: Any, logged: tf.Tensor) -> tf.Tensor:
        action = self._actor(observation)[0]
        value = self._ensemble.critics[0]((observation, action))[0]
        scale = tf.stop_gradient(tf.math.divide_no_nan(self._alpha, tf.reduce_mean(tf.abs(value))))
        return batch_loss(tf.square(action - logged), None) - scale * batch_loss(value, None)
