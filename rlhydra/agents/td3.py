"""Twin Delayed DDPG (Fujimoto et al. 2018)."""

import copy
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies.actor_policy import ActorPolicy
from tf_agents.trajectories import TimeStep

from rlhydra.agents.base import CriticAgent
from rlhydra.agents.exploration import NoisyPolicy
from rlhydra.agents.updating import Batch, Step, last_value
from rlhydra.backend.optimizers import adam
from rlhydra.config.types import Layers, NonNegative, Positive, PositiveInt, Share, UnitInterval
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import DeterministicActor, Head
from rlhydra.networks.structure import follow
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


class Td3(CriticAgent):
    """Override `td_target`, `critic_losses` or `actor_losses`.

    target = r + gamma * min Q_target(s', actor_target(s') + clipped noise)
    actor's loss = -Q_1(s, actor(s))
    """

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
        self.actor = self.make_actor(networks.actor(plan))
        self.target_actor = self.actor.make_target()
        self.critics = [self.make_critic(networks.critic(plan)) for _ in range(2)]
        self.target_critics = [critic.make_target() for critic in self.critics]
        self.actor_optimizer = adam(learning_rate, clipnorm=gradient_clipping)
        self.critic_optimizer = adam(learning_rate, clipnorm=gradient_clipping)
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        self._last_actor_loss = last_value()
        self.gamma, self.tau, self._policy_delay = gamma, tau, policy_delay
        self.target_noise, self.target_noise_clip = target_noise, target_noise_clip
        policy = ActorPolicy(time_step_spec, action_spec, self.actor)
        super().__init__(
            time_step_spec, action_spec, policy, NoisyPolicy(policy, exploration_noise)
        )

    def make_actor(self, plan: Architecture) -> Head:
        """Its `at` gives an action in [-1, 1]."""
        return DeterministicActor(plan)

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
        step.every(self._policy_delay, move_actor_and_targets)
        actor_loss = self._last_actor_loss.read_value()
        return LossInfo(critic_loss + actor_loss, Td3Info(critic_loss, actor_loss, td_error))

    def _side_by_side(self, batch: Batch) -> list[Batch]:
        """The actor's loss is one chain of operations. As two, it keeps a second core busy."""
        middle = batch.reward.shape[0] // 2
        # Another loss, or a layer of the user's, may take statistics over the whole batch.
        hooks = ("actor_losses", "make_actor", "make_critic")
        ours = all(getattr(type(self), name) is getattr(Td3, name) for name in hooks)
        if not (middle and ours and self.actor.is_rowwise):
            return [batch]
        first, second = copy.copy(batch), copy.copy(batch)  # that loss reads only the observation
        first.observation = tf.nest.map_structure(lambda x: x[:middle], batch.observation)
        second.observation = tf.nest.map_structure(lambda x: x[middle:], batch.observation)
        return [first, second]
