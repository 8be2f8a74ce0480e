"""TD3 with a cloning term and standardised observations (Fujimoto and Gu 2021)."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies.actor_policy import ActorPolicy
from tf_agents.trajectories import TimeStep

from rlhydra.agents.exploration import NoisyPolicy
from rlhydra.agents.offline import EnsembleAgent, ensemble_value
from rlhydra.agents.td3 import smoothed
from rlhydra.agents.updating import Batch, Step, last_value
from rlhydra.backend.optimizers import adam
from rlhydra.backend.tracing import may_be_nonzero
from rlhydra.config.types import Layers, NonNegative, Positive, PositiveInt, Share, UnitInterval
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import DeterministicActor, Head
from rlhydra.networks.structure import follow
from rlhydra.seeding import draw_seed


class Td3BcInfo(NamedTuple):
    critic_loss: tf.Tensor
    actor_loss: tf.Tensor


class Td3Bc(EnsembleAgent):
    """Override `td_target`, `critic_losses` or `actor_losses`."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        networks: Networks = PLAIN,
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
        exploration_noise: NonNegative = 0.0,
    ) -> None:
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden)
        self.actor = self.make_actor(networks.actor(plan))
        self.target_actor = self.actor.make_target()
        self._make_ensemble(networks.critic(self.critic_plan(plan)), critics, learning_rate)
        self.actor_optimizer = adam(actor_learning_rate)
        self.alpha, self.gamma, self._weight_decay = alpha, gamma, weight_decay
        self.tau, self._policy_delay = tau, policy_delay
        self.target_noise, self.target_noise_clip = target_noise, target_noise_clip
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        self._last_actor_loss = last_value()
        policy = ActorPolicy(time_step_spec, action_spec, self.actor)
        noisy = (
            NoisyPolicy(policy, exploration_noise) if may_be_nonzero(exploration_noise) else None
        )
        super().__init__(time_step_spec, action_spec, policy, noisy)

    def make_actor(self, plan: Architecture) -> Head:
        """Its `at` gives an action in [-1, 1]."""
        return DeterministicActor(plan)

    def critic_plan(self, plan: Architecture) -> Architecture:
        """The critics', given the actor's, before the `network` config is applied."""
        return plan

    def td_target(self, batch: Batch) -> tf.Tensor:
        action = self.target_actor.at(batch.next_observation)
        action = smoothed(action, self.generator, self.target_noise, self.target_noise_clip)
        return batch.reward + self.gamma * batch.discount * self.next_value(batch, action)

    def next_value(self, batch: Batch, action: tf.Tensor) -> tf.Tensor:
        """[N], given the target actor's smoothed `action` at the next observation."""
        return ensemble_value(self.target_critics, batch.next_observation, action)

    def actor_losses(self, batch: Batch, action: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given the actor's own `action`, [N, A]."""
        q = self.critics[0].at(batch.observation, action)
        scale = tf.stop_gradient(tf.math.divide_no_nan(self.alpha, tf.reduce_mean(tf.abs(q))))
        return tf.reduce_mean(tf.square(action - batch.action), -1) - scale * q

    def update(self, batch: Batch, step: Step) -> LossInfo:
        def fit_actor() -> tf.Tensor:
            return step.descend(
                self.actor_optimizer,
                [self.actor],
                lambda: self.actor_losses(batch, self.actor.at(batch.observation)),
            )

        def move_actor_and_targets() -> None:
            self._last_actor_loss.assign(fit_actor())
            follow([self.target_actor, *self.target_critics], [self.actor, *self.critics], self.tau)

        critic_loss, _ = self.fit_critics(batch, step)
        step.every(self._policy_delay, move_actor_and_targets)
        actor_loss = self._last_actor_loss.read_value() if step.learning else fit_actor()
        return LossInfo(critic_loss + actor_loss, Td3BcInfo(critic_loss, actor_loss))
