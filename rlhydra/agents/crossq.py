"""CrossQ (Bhatt et al. 2024): SAC with batch-renormalised networks and no target network."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.exploration import StochasticPolicy
from rlhydra.agents.training import (
    adam,
    batch_loss,
    descend,
    every,
    last_value,
    lowest,
    steer_temperature,
    step_counter,
    twin_error,
)
from rlhydra.config.types import (
    BelowOne,
    Count,
    Finite,
    Layers,
    Positive,
    PositiveInt,
    UnitInterval,
)
from rlhydra.networks.heads import Architecture, Critic, SquashedActor
from rlhydra.seeding import draw_seed


class CrossQInfo(NamedTuple):
    critic_loss: tf.Tensor
    actor_loss: tf.Tensor
    temperature: tf.Tensor
    td_error: tf.Tensor


class CrossQ(TFAgent):
    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        *,
        gamma: UnitInterval,
        learning_rate: Positive,
        adam_beta1: BelowOne,
        hidden: Layers,
        critic_hidden: Layers,
        policy_delay: PositiveInt,
        renorm_warmup: Count,
        initial_temperature: Positive,
        target_entropy: Finite | None,
    ) -> None:
        tf.Module.__init__(self)
        observation_spec = time_step_spec.observation
        plan = Architecture(observation_spec, action_spec, rng, hidden, renorm_warmup=renorm_warmup)
        self._actor = SquashedActor(plan)
        self._critics = [Critic(dataclasses.replace(plan, hidden=critic_hidden)) for _ in range(2)]
        for network in (self._actor, *self._critics):
            network.create_variables()
        self._log_temperature = tf.Variable(math.log(initial_temperature))
        self._actor_optimizer = adam(learning_rate, beta_1=adam_beta1)
        self._critic_optimizer = adam(learning_rate, beta_1=adam_beta1)
        self._temperature_optimizer = adam(learning_rate)
        self._gamma = gamma
        self._policy_delay = policy_delay
        self._target_entropy = -action_spec.shape[0] if target_entropy is None else target_entropy
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        self._last_actor_loss = last_value()
        policy = StochasticPolicy(time_step_spec, action_spec, self._actor)
        super().__init__(
            time_step_spec, action_spec, policy, policy, 2, train_step_counter=step_counter()
        )

    def _train(self, experience: Transition, weights: tf.Tensor | None) -> LossInfo:
        now, chosen, then = experience
        temperature = tf.exp(self._log_temperature)
        next_action, next_log_pi = self._actor(then.observation)[0].draw(self._generator)
        # One batch of both, so that the statistics describe the mixture that the critics see.
        both = tf.nest.map_structure(
            lambda *halves: tf.concat(halves, 0),
            (now.observation, chosen.action),
            (then.observation, next_action),
        )

        def critics_objective() -> tuple[tf.Tensor, tf.Tensor]:
            halves = [tf.split(critic(both, training=True)[0], 2) for critic in self._critics]
            values, next_values = zip(*halves, strict=True)
            next_value = tf.minimum(*next_values) - temperature * next_log_pi
            target = tf.stop_gradient(then.reward + self._gamma * then.discount * next_value)
            errors = [value - target for value in values]
            squares = tf.square(errors[0]) + tf.square(errors[1])
            return 0.5 * batch_loss(squares, weights), twin_error(errors)

        critic_loss, td_error = descend(self._critic_optimizer, self._critics, critics_objective)
        self.train_step_counter.assign_add(1)
        every(
            self._policy_delay, self.train_step_counter, self._move_actor, now.observation, weights
        )
        actor_loss = self._last_actor_loss.read_value()
        info = CrossQInfo(critic_loss, actor_loss, temperature, td_error)
        return LossInfo(critic_loss + actor_loss, info)

    def _move_actor(self, observation: Any, weights: tf.Tensor | None) -> None:
        def objective() -> tuple[tf.Tensor, tf.Tensor]:
            action, log_pi = self._actor(observation, training=True)[0].draw(self._generator)
            features = [critic.features(observation)[0] for critic in self._critics]
            value = lowest(self._critics, features, action)
            return batch_loss(tf.exp(self._log_temperature) * log_pi - value, weights), log_pi

        loss, log_pi = descend(self._actor_optimizer, [self._actor], objective)
        self._last_actor_loss.assign(loss)
        excess = -log_pi - self._target_entropy
        steer_temperature(self._temperature_optimizer, self._log_temperature, excess, weights)
