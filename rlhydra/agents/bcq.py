"""Batch-Constrained Q-learning (Fujimoto et al. 2019), as Wu et al. (2019) configure it."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.offline import BestOfSamples, Ensemble, Offline, Step, copy_weights
from rlhydra.agents.training import adam, batch_loss, follow, step_counter
from rlhydra.config.types import Layers, NonNegative, Positive, PositiveInt, Share, UnitInterval
from rlhydra.networks.heads import Architecture, Conditioned
from rlhydra.seeding import draw_seed

_LOG_SCALE_RANGE = (-4.0, 15.0)
_LARGEST_LATENT = 0.5


class BcqInfo(NamedTuple):
    critic_loss: tf.Tensor
    actor_loss: tf.Tensor
    vae_loss: tf.Tensor


class Proposer(tf.Module):
    """Actions like the data's from the VAE's decoder, each moved a little by a second network."""

    def __init__(self, decoder: Conditioned, perturbation: Conditioned, reach: float) -> None:
        super().__init__()
        self.decoder, self.perturbation, self._reach = decoder, perturbation, reach

    def decode(self, observation: Any, latent: tf.Tensor) -> tf.Tensor:
        return tf.tanh(self.decoder((observation, latent))[0])

    def propose(self, observation: Any, noise: tf.Tensor) -> tf.Tensor:
        latent = tf.clip_by_value(noise, -_LARGEST_LATENT, _LARGEST_LATENT)
        action = tf.tanh(self.decoder.given(self.decoder.features(observation)[0], latent))
        move = self.perturbation.given(self.perturbation.features(observation)[0], action)
        return tf.clip_by_value(action + self._reach * tf.tanh(move), -1, 1)


class Bcq(Offline, TFAgent):
    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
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
        tf.Module.__init__(self)
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden)
        vae, size = dataclasses.replace(plan, hidden=vae_hidden), plan.action_size
        self._latent_size = 2 * size
        self._encoder = Conditioned(vae, size, outputs=2 * self._latent_size)
        decoder = Conditioned(vae, self._latent_size, outputs=size)
        self._proposer = Proposer(decoder, Conditioned(plan, size, outputs=size), max_perturbation)
        self._target_proposer = Proposer(
            decoder, Conditioned(plan, size, outputs=size), max_perturbation
        )
        copy_weights(self._target_proposer.perturbation, self._proposer.perturbation)
        for network in (self._encoder, decoder):
            network.create_variables()
        self._ensemble = Ensemble(plan, critics, learning_rate, pessimism, tau)
        self._actor_optimizer = adam(actor_learning_rate)
        self._vae_optimizer = adam(vae_learning_rate)
        self._gamma, self._weight_decay, self._samples = gamma, weight_decay, samples
        self._tau, self._target_period = tau, target_period
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        noise = rng.normal(size=(samples, self._latent_size))
        policy = BestOfSamples(
            time_step_spec, action_spec, self._proposer, self._ensemble.critics[0], noise
        )
        super().__init__(
            time_step_spec, action_spec, policy, policy, 2, train_step_counter=step_counter()
        )

    def _update(self, experience: Transition, step: Step) -> LossInfo:
        now, chosen, then = experience
        ensemble, proposer = self._ensemble, self._proposer
        latent_shape = [tf.shape(then.reward)[0], self._latent_size]
        step.every(self._target_period, self._move_targets)

        noise = self._generator.normal([self._samples, *latent_shape])
        proposals = self._target_proposer.propose(then.observation, noise)
        next_value = tf.reduce_max(ensemble.mixed(ensemble.targets, then.observation, proposals), 0)
        critic_loss = ensemble.fit(
            experience, then.reward + self._gamma * then.discount * next_value, step
        )

        def actors_objective() -> list[tf.Tensor]:
            action = proposer.propose(now.observation, self._generator.normal(latent_shape))
            return [-batch_loss(ensemble.critics[0]((now.observation, action))[0], None)]

        def vaes_objective() -> list[tf.Tensor]:
            mean, log_scale = tf.split(self._encoder((now.observation, chosen.action))[0], 2, -1)
            log_scale = tf.clip_by_value(log_scale, *_LOG_SCALE_RANGE)
            latent = mean + tf.exp(log_scale) * self._generator.normal(latent_shape)
            error = tf.square(proposer.decode(now.observation, latent) - chosen.action)
            kl = 0.5 * (tf.square(mean) + tf.exp(2 * log_scale) - 1) - log_scale
            return [batch_loss(error, None) + 0.5 * batch_loss(kl, None)]

        [actor_loss] = step.descend(
            self._actor_optimizer, [proposer.perturbation], actors_objective
        )
        [vae_loss] = step.descend(
            self._vae_optimizer, [self._encoder, proposer.decoder], vaes_objective
        )
        return LossInfo(
            critic_loss + actor_loss + vae_loss, BcqInfo(critic_loss, actor_loss, vae_loss)
        )

    def _move_targets(self) -> None:
        self._ensemble.move_targets()
        follow([self._target_proposer.perturbation], [self._proposer.perturbation], self._tau)
