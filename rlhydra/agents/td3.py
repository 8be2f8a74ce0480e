"""Twin Delayed DDPG on TF-Agents' `Td3Agent`.

The update is written out again so that noise comes from a checkpointed generator, the smoothed
target action stays within bounds, and the actor's loss is computed only when it is used.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.td3.td3_agent import Td3Agent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.exploration import NoisyPolicy
from rlhydra.agents.training import (
    adam,
    batch_loss,
    descend,
    every,
    follow,
    last_value,
    lowest,
    step_counter,
    twin_error,
)
from rlhydra.config.types import Layers, NonNegative, Positive, PositiveInt, Share, UnitInterval
from rlhydra.networks.heads import Architecture, Critic, DeterministicActor
from rlhydra.seeding import draw_seed


class Td3Info(NamedTuple):
    critic_loss: tf.Tensor
    actor_loss: tf.Tensor
    td_error: tf.Tensor


def smoothed(
    action: tf.Tensor, generator: tf.random.Generator, std: float, most: float
) -> tf.Tensor:
    noise = tf.clip_by_value(std * generator.normal(tf.shape(action)), -most, most)
    return tf.clip_by_value(action + noise, -1, 1)


class Td3(Td3Agent):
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
        policy_delay: PositiveInt,
        exploration_noise: NonNegative,
        target_noise: NonNegative,
        target_noise_clip: NonNegative,
        gradient_clipping: Positive | None,
    ) -> None:
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden)
        super().__init__(
            time_step_spec,
            action_spec,
            actor_network=DeterministicActor(plan),
            target_actor_network=DeterministicActor(plan),
            critic_network=Critic(plan),
            critic_network_2=Critic(plan),
            target_critic_network=Critic(plan),
            target_critic_network_2=Critic(plan),
            actor_optimizer=adam(learning_rate, clipnorm=gradient_clipping),
            critic_optimizer=adam(learning_rate, clipnorm=gradient_clipping),
            gamma=gamma,
            target_update_tau=tau,
            actor_update_period=policy_delay,
            td_errors_loss_fn=tf.math.squared_difference,
            target_policy_noise=target_noise,
            target_policy_noise_clip=target_noise_clip,
            train_step_counter=step_counter(),
        )
        self._collect_policy = NoisyPolicy(self.policy, exploration_noise)
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        self._last_actor_loss = last_value()

    def _train(self, experience: Transition, weights: tf.Tensor | None) -> LossInfo:
        now, chosen, then = experience
        critics = (self._critic_network_1, self._critic_network_2)
        targets = (self._target_critic_network_1, self._target_critic_network_2)

        next_action = self._target_actor_network(then.observation)[0]
        next_action = smoothed(
            next_action, self._generator, self._target_policy_noise, self._target_policy_noise_clip
        )
        next_value = lowest(targets, [t.after(experience) for t in targets], next_action)
        target = then.reward + self._gamma * then.discount * next_value

        def critics_objective() -> tuple[tf.Tensor, tf.Tensor]:
            errors = [critic((now.observation, chosen.action))[0] - target for critic in critics]
            squares = tf.square(errors[0]) + tf.square(errors[1])
            return batch_loss(squares, weights), twin_error(errors)

        def move_actor_and_targets(now: TimeStep, weights: tf.Tensor | None) -> None:
            actor = self._actor_network
            [loss] = descend(
                self._actor_optimizer, [actor], lambda: [self._loss_in_halves(now, weights)]
            )
            self._last_actor_loss.assign(loss)
            follow(
                [self._target_actor_network, *targets], [actor, *critics], self._target_update_tau
            )

        critic_loss, td_error = descend(self._critic_optimizer, critics, critics_objective)
        self.train_step_counter.assign_add(1)
        every(
            self._actor_update_period, self.train_step_counter, move_actor_and_targets, now, weights
        )
        actor_loss = self._last_actor_loss.read_value()
        return LossInfo(critic_loss + actor_loss, Td3Info(critic_loss, actor_loss, td_error))

    def _loss_in_halves(self, now: TimeStep, weights: tf.Tensor | None) -> tf.Tensor:
        """The actor's loss is one chain of operations. As two, it keeps a second core busy."""

        def value(rows: slice) -> tf.Tensor:
            observation = tf.nest.map_structure(lambda leaf: leaf[rows], now.observation)
            return self._critic_network_1((observation, self._actor_network(observation)[0]))[0]

        middle = now.reward.shape[0] // 2
        halves = [slice(middle), slice(middle, None)] if middle else [slice(None)]
        return -batch_loss(tf.concat(list(map(value, halves)), 0), weights)
