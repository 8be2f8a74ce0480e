"""Batch-Constrained Q-learning (Fujimoto et al. 2019), as Wu et al. (2019) configure it."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep

from rlhydra.agents.base import CriticAgent
from rlhydra.agents.offline import BestOfSamples, ensemble_value
from rlhydra.agents.updating import Batch, Step, loss_info
from rlhydra.backend.optimizers import adam
from rlhydra.config.types import Layers, NonNegative, Positive, PositiveInt, Share, UnitInterval
from rlhydra.errors import ConfigError
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import Conditioned, Head
from rlhydra.networks.structure import follow
from rlhydra.seeding import draw_seed

_LOG_SCALE_RANGE = (-4.0, 15.0)
_LARGEST_LATENT = 0.5


class Proposer(tf.Module):
    """Actions like the data's from the VAE's decoder, each moved a little by a second network."""

    def __init__(self, decoder: Conditioned, perturbation: Any, reach: float) -> None:
        super().__init__()
        self.decoder, self.perturbation, self._reach = decoder, perturbation, reach

    def decode(self, observation: Any, latent: tf.Tensor) -> tf.Tensor:
        return tf.tanh(self.decoder.at(observation, latent))

    def propose(self, observation: Any, noise: tf.Tensor) -> tf.Tensor:
        latent = tf.clip_by_value(noise, -_LARGEST_LATENT, _LARGEST_LATENT)
        action = self.decode(observation, latent)
        move = self.perturbation.at(observation, action)
        return tf.clip_by_value(action + self._reach * tf.tanh(move), -1, 1)


class Bcq(CriticAgent):
    """Override `td_target`, `critic_losses`, `actor_losses` or `vae_losses`."""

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
        vae_learning_rate: Positive,
        weight_decay: NonNegative,
        hidden: Layers,
        vae_hidden: Layers,
        max_perturbation: NonNegative,
        samples: PositiveInt,
        critics: PositiveInt,
        pessimism: UnitInterval,
        tau: Share,
        target_period: PositiveInt,
    ) -> None:
        if networks.critic_sees_more:
            raise ConfigError(
                "network.actor.observes: BCQ acts by the proposal that its critic values most, so "
                "the critic may observe only what the actor does"
            )
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden)
        vae = networks.actor(dataclasses.replace(plan, hidden=vae_hidden), own_encoder=True)
        size = plan.action_size
        self._latent_size = 2 * size
        self._encoder = Conditioned(vae, size, outputs=2 * self._latent_size)
        decoder = Conditioned(vae, self._latent_size, outputs=size)
        self.actor = self.make_actor(networks.actor(plan))
        self.target_actor = self.actor.make_target()
        self._proposer = Proposer(decoder, self.actor, max_perturbation)
        self._target_proposer = Proposer(decoder, self.target_actor, max_perturbation)
        self._make_critics(networks.critic(plan), critics, adam(learning_rate))
        self.actor_optimizer = adam(actor_learning_rate)
        self._vae_optimizer = adam(vae_learning_rate)
        self.gamma, self._weight_decay, self._samples = gamma, weight_decay, samples
        self.pessimism, self.tau, self._target_period = pessimism, tau, target_period
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        noise = rng.normal(size=(samples, self._latent_size))
        policy = BestOfSamples(time_step_spec, action_spec, self._proposer, self.critics[0], noise)
        super().__init__(time_step_spec, action_spec, policy)

    def make_actor(self, plan: Architecture) -> Head:
        """The perturbation: its `at(observation, action)` gives a move, [N, A], before tanh."""
        return Conditioned(plan, plan.action_size, outputs=plan.action_size)

    def td_target(self, batch: Batch) -> tf.Tensor:
        noise = self._latent_noise(batch, self._samples)
        proposals = self._target_proposer.propose(batch.next_observation, noise)
        next_q = ensemble_value(
            self.target_critics, batch.next_observation, proposals, self.pessimism
        )
        return batch.reward + self.gamma * batch.discount * tf.reduce_max(next_q, 0)

    def actor_losses(self, batch: Batch, action: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given a generated and perturbed `action`, [N, A]."""
        return -self.critics[0].at(batch.observation, action)

    def vae_losses(self, batch: Batch) -> tf.Tensor:
        """Each step's loss, [N]."""
        mean, log_scale = tf.split(self._encoder.at(batch.observation, batch.action), 2, -1)
        log_scale = tf.clip_by_value(log_scale, *_LOG_SCALE_RANGE)
        latent = mean + tf.exp(log_scale) * self._latent_noise(batch)
        error = tf.square(self._proposer.decode(batch.observation, latent) - batch.action)
        kl = 0.5 * (tf.square(mean) + tf.exp(2 * log_scale) - 1) - log_scale
        return tf.reduce_mean(error, -1) + 0.5 * tf.reduce_mean(kl, -1)

    def update(self, batch: Batch, step: Step) -> LossInfo:
        def actors_losses() -> tf.Tensor:
            action = self._proposer.propose(batch.observation, self._latent_noise(batch))
            return self.actor_losses(batch, action)

        targets = [*self.target_critics, self.target_actor]
        step.every(self._target_period, follow, targets, [*self.critics, self.actor], self.tau)
        critic_loss, _ = self.fit_critics(batch, step)
        actor_loss = step.descend(self.actor_optimizer, [self.actor], actors_losses)
        vae = [self._encoder, self._proposer.decoder]
        vae_loss = step.descend(self._vae_optimizer, vae, lambda: self.vae_losses(batch))
        loss = critic_loss + actor_loss + vae_loss
        return loss_info(loss, critic_loss=critic_loss, actor_loss=actor_loss, vae_loss=vae_loss)

    def _latent_noise(self, batch: Batch, *samples: int) -> tf.Tensor:
        return self.generator.normal([*samples, tf.shape(batch.reward)[0], self._latent_size])
