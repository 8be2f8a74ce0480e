"""Twin Delayed DDPG on TF-Agents' `Td3Agent`.

The update is written out again so that noise comes from a checkpointed generator, the smoothed
target action stays within bounds, and the actor's loss is computed only when it is used.
"""

import copy
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.td3.td3_agent import Td3Agent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep

from rlhydra.agents.base import CriticAgent, alias
from rlhydra.agents.exploration import NoisyPolicy
from rlhydra.agents.training import (
    adam,
    follow,
    last_value,
    step_counter,
)
from rlhydra.agents.updating import Batch, Step
from rlhydra.config.types import Layers, NonNegative, Positive, PositiveInt, Share, UnitInterval
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import Critic, DeterministicActor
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


class Td3(CriticAgent, Td3Agent):
    """Override `td_target`, `critic_losses` or `actor_losses`."""

    actor = alias("_actor_network")
    critics = alias("_critic_network_1", "_critic_network_2")
    target_critics = alias("_target_critic_network_1", "_target_critic_network_2")
    actor_optimizer, critic_optimizer = alias("_actor_optimizer"), alias("_critic_optimizer")
    target_actor = alias("_target_actor_network")

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        networks: Networks = PLAIN,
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
        actor, critic = networks.actor(plan), networks.critic(plan)
        Td3Agent.__init__(
            self,
            time_step_spec,
            action_spec,
            actor_network=DeterministicActor(actor),
            target_actor_network=DeterministicActor(actor.for_targets()),
            critic_network=Critic(critic),
            critic_network_2=Critic(critic),
            target_critic_network=Critic(critic.for_targets()),
            target_critic_network_2=Critic(critic.for_targets()),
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
        self.gamma, self.tau = gamma, tau
        self.target_noise, self.target_noise_clip = target_noise, target_noise_clip

    def td_target(self, batch: Batch) -> tf.Tensor:
        action = self.target_actor.at(batch.next_observation)
        action = smoothed(action, self.generator, self.target_noise, self.target_noise_clip)
        next_q = tf.minimum(*(c.at(batch.next_observation, action) for c in self.target_critics))
        return batch.reward + self.gamma * batch.discount * next_q

    def actor_losses(self, batch: Batch, action: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given the actor's own `action`, [N, A]."""
        return -self.critics[0].at(batch.observation, action)

    def update(self, batch: Batch, step: Step) -> LossInfo:
        def actors_losses() -> tf.Tensor:
            parts = self._side_by_side(batch)
            return tf.concat([self.actor_losses(p, self.actor.at(p.observation)) for p in parts], 0)

        def move_actor_and_targets() -> None:
            loss = step.descend(self.actor_optimizer, [self.actor], actors_losses)
            self._last_actor_loss.assign(loss)
            follow([self.target_actor, *self.target_critics], [self.actor, *self.critics], self.tau)

        critic_loss, td_error = self.fit_critics(batch, step)
        step.every(self._actor_update_period, move_actor_and_targets)
        actor_loss = self._last_actor_loss.read_value()
        return LossInfo(critic_loss + actor_loss, Td3Info(critic_loss, actor_loss, td_error))

    def _side_by_side(self, batch: Batch) -> list[Batch]:
        """The actor's loss is one chain of operations. As two, it keeps a second core busy."""
        middle = batch.reward.shape[0] // 2
        # Another loss, or a layer of the user's, may take statistics over the whole batch.
        rowwise = self.actor.is_rowwise and type(self).actor_losses is Td3.actor_losses
        if not (middle and rowwise):
            return [batch]
        first, second = copy.copy(batch), copy.copy(batch)  # that loss reads only the observation
        first.observation = tf.nest.map_structure(lambda x: x[:middle], batch.observation)
        second.observation = tf.nest.map_structure(lambda x: x[middle:], batch.observation)
        return [first, second]
