"""Twin Delayed DDPG (Fujimoto et al. 2018)."""

import copy

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies.actor_policy import ActorPolicy
from tf_agents.trajectories import TimeStep

from rlhydra.agents.base import CriticAgent
from rlhydra.agents.exploration import NoisyPolicy
from rlhydra.agents.updating import Batch, Step, last_value, loss_info, lowest
from rlhydra.backend.optimizers import adam
from rlhydra.config.types import Layers, NonNegative, Positive, PositiveInt, Share, UnitInterval
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import DeterministicActor, Head
from rlhydra.networks.structure import follow
from rlhydra.seeding import draw_seed


class Td3(CriticAgent):
    """Override `td_target`, `critic_losses` or `actor_losses`.

    target = r + gamma * min Q_target(s', actor_target(s') + clipped noise)
    actor's loss = -Q_1(s, actor(s))
    """

    _critic_count = 2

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
        self.actor_optimizer, optimizer = (
            adam(learning_rate, clipnorm=gradient_clipping) for _ in range(2)
        )
        self._make_critics(networks.critic(self.critic_plan(plan)), self._critic_count, optimizer)
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        self._last_actor_loss = last_value()
        self.gamma, self.tau, self._policy_delay = gamma, tau, policy_delay
        self.target_noise, self.target_noise_clip = target_noise, target_noise_clip
        policy = ActorPolicy(time_step_spec, action_spec, self.actor)
        noisy = NoisyPolicy(policy, exploration_noise)
        super().__init__(time_step_spec, action_spec, policy, noisy)

    def make_actor(self, plan: Architecture) -> Head:
        """Its `at` gives an action in [-1, 1]."""
        return DeterministicActor(plan)

    def critic_plan(self, plan: Architecture) -> Architecture:
        """The critics', given the actor's, before the `network` config is applied."""
        return plan

    def td_target(self, batch: Batch) -> tf.Tensor:
        action, most = self.target_actor.at(batch.next_observation), self.target_noise_clip
        noise = self.target_noise * self.generator.normal(tf.shape(action))
        action = tf.clip_by_value(action + tf.clip_by_value(noise, -most, most), -1, 1)
        return batch.reward + self.gamma * batch.discount * self.next_value(batch, action)

    def next_value(self, batch: Batch, action: tf.Tensor) -> tf.Tensor:
        """[N], given the target actor's smoothed `action` at the next observation."""
        return lowest([critic.at(batch.next_observation, action) for critic in self.target_critics])

    def actor_losses(self, batch: Batch, action: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given the actor's own `action`, [N, A]."""
        return -self.critics[0].at(batch.observation, action)

    def update(self, batch: Batch, step: Step) -> LossInfo:
        def actors_losses() -> tf.Tensor:
            parts = self._side_by_side(batch)
            return tf.concat([self.actor_losses(p, self.actor.at(p.observation)) for p in parts], 0)

        def fit_actor() -> tf.Tensor:
            return step.descend(self.actor_optimizer, [self.actor], actors_losses)

        def move_actor_and_targets() -> None:
            self._last_actor_loss.assign(fit_actor())
            follow([self.target_actor, *self.target_critics], [self.actor, *self.critics], self.tau)

        critic_loss, td_error = self.fit_critics(batch, step)
        step.every(self._policy_delay, move_actor_and_targets)
        actor_loss = self._last_actor_loss.read_value() if step.learning else fit_actor()
        loss = critic_loss + actor_loss
        return loss_info(loss, critic_loss=critic_loss, actor_loss=actor_loss, td_error=td_error)

    def _side_by_side(self, batch: Batch) -> list[Batch]:
        """The actor's loss is one chain of operations. As two, it keeps a second core busy."""
        middle = batch.reward.shape[0] // 2
        # Another loss, or a layer of the user's, may take statistics over the whole batch.
        hooks = ("actor_losses", "make_actor", "make_critic", "critic_plan")
        ours = all(getattr(type(self), name) is getattr(Td3, name) for name in hooks)
        if not (middle and ours and self.actor.is_rowwise):
            return [batch]
        first, second = copy.copy(batch), copy.copy(batch)  # that loss reads only the observation
        first.observation = tf.nest.map_structure(lambda x: x[:middle], batch.observation)
        second.observation = tf.nest.map_structure(lambda x: x[middle:], batch.observation)
        return [first, second]
