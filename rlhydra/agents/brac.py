"""Behaviour Regularized Actor Critic (Wu, Tucker and Nachum 2019)."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.bc import Bc
from rlhydra.agents.behaviour import load_behaviour
from rlhydra.agents.divergences import Discriminator, mmd, primal_kl
from rlhydra.agents.exploration import StochasticPolicy
from rlhydra.agents.offline import (
    BestOfSamples,
    EnsembleAgent,
    Multiplier,
    ensemble_value,
)
from rlhydra.agents.training import adam, follow
from rlhydra.agents.updating import Batch, Step
from rlhydra.config.types import (
    Count,
    Fixed,
    Layers,
    NonNegative,
    Positive,
    PositiveInt,
    Share,
    Text,
    UnitInterval,
)
from rlhydra.errors import ConfigError
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import Critic, Head, NarrowActor
from rlhydra.seeding import draw_seed

_PRIMAL = {"kl": primal_kl, "mmd": mmd}
_LARGEST_ALPHA = 500.0
_TEST_SAMPLES = 10


class BracInfo(NamedTuple):
    critic_loss: tf.Tensor
    actor_loss: tf.Tensor
    discriminator_loss: tf.Tensor | None
    divergence: tf.Tensor
    alpha: tf.Tensor
    entropy_weight: tf.Tensor


class Brac(EnsembleAgent):
    """Override `td_target`, `critic_losses` or `actor_losses`."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        networks: Networks = PLAIN,
        *,
        divergence: Literal["kl", "mmd", "dual_kl", "wasserstein"],
        value_penalty: bool,
        alpha: NonNegative,
        learn_alpha: bool,
        target_divergence: NonNegative,
        entropy_weight: NonNegative,
        learn_entropy_weight: bool,
        gamma: UnitInterval,
        learning_rate: Positive,
        actor_learning_rate: Positive,
        critic_learning_rate: Positive,
        discriminator_learning_rate: Positive,
        weight_decay: NonNegative,
        hidden: Layers,
        critic_hidden: Layers,
        critics: PositiveInt,
        pessimism: UnitInterval,
        tau: Share,
        target_period: PositiveInt,
        actor_warmup: Count,
        behaviour_run: Text | None,
        behaviour_updates: PositiveInt,
        behaviour_hidden: Layers,
        behaviour_learning_rate: Fixed[Positive],
    ) -> None:
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden)
        wide = dataclasses.replace(plan, hidden=critic_hidden)
        self.actor = self.make_actor(networks.actor(plan))
        self.actor_optimizer = adam(actor_learning_rate)
        self._make_ensemble(networks.critic(wide), critics, critic_learning_rate)
        self.pessimism, self.tau = pessimism, tau
        self._alpha = Multiplier(alpha, learning_rate if learn_alpha else None, _LARGEST_ALPHA)
        self._entropy_weight = Multiplier(
            entropy_weight, learning_rate if learn_entropy_weight else None
        )
        self._behaviour: Bc | None = None
        self._discriminator: Discriminator | None = None
        if divergence in _PRIMAL:
            self._behaviour = Bc(
                time_step_spec,
                action_spec,
                rng,
                networks,
                learning_rate=behaviour_learning_rate,
                hidden=behaviour_hidden,
                weight_decay=0,
            )
            self.pretraining_updates = 0 if behaviour_run else behaviour_updates
        else:
            kl = divergence == "dual_kl"
            network = Critic(networks.critic(wide, own_encoder=True))
            self._discriminator = Discriminator(network, kl, discriminator_learning_rate)
            self.fresh_batches = 2
        self._divergence_name, self._behaviour_run = divergence, behaviour_run
        self._behaviour_hidden, self._networks = behaviour_hidden, networks
        self._value_penalty, self._target_divergence = value_penalty, target_divergence
        self.gamma, self._weight_decay = gamma, weight_decay
        self._target_period, self._actor_warmup = target_period, actor_warmup
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        policy = StochasticPolicy(time_step_spec, action_spec, self.actor)
        noise = rng.normal(size=(_TEST_SAMPLES, plan.action_size))
        best = BestOfSamples(time_step_spec, action_spec, self.actor, self.critics[0], noise)
        self.test_policies = {} if networks.critic_sees_more else {"max_q": best}
        super().__init__(time_step_spec, action_spec, policy)

    def make_actor(self, plan: Architecture) -> Head:
        """Like `NarrowActor`, it has `propose`, and its `at` gives a distribution."""
        return NarrowActor(plan)

    def pretrain(self, experience: Transition, weights: None) -> LossInfo:
        assert self._behaviour is not None
        return self._behaviour.train(experience)

    def begin_run(self, observations: Iterable[Any]) -> None:
        if self._behaviour_run is None:
            return
        if self._behaviour is None:
            raise ConfigError(
                f"agent.behaviour_run={self._behaviour_run}: "
                f"agent.divergence={self._divergence_name} has no behaviour model"
            )
        load_behaviour(
            self._behaviour.actor, self._behaviour_hidden, self._behaviour_run, self._networks
        )

    def parts(self) -> dict[str, list[tf.Variable]]:
        parts = super().parts()
        if self._behaviour_run:  # it is loaded, not learned
            parts.pop("behaviour", None)
        return parts

    def td_target(self, batch: Batch) -> tf.Tensor:
        policy = self.actor.at(batch.next_observation)
        action, log_pi = policy.draw(self.generator)
        next_value = ensemble_value(
            self.target_critics, batch.next_observation, action, self.pessimism
        )
        next_value -= self._entropy_weight.value * log_pi
        if self._value_penalty:
            logged = batch.extras["next_action"]
            divergence = self._divergence(batch.next_observation, policy, action, logged)
            next_value -= self._alpha.value * divergence
        return batch.reward + self.gamma * batch.discount * next_value

    def actor_losses(
        self, batch: Batch, action: tf.Tensor, log_pi: tf.Tensor, divergence: tf.Tensor
    ) -> tf.Tensor:
        """Each step's loss, [N], given the actor's own `action`, [N, A], and two measures, [N]."""
        trusted = tf.cast(self.train_step_counter > self._actor_warmup, tf.float32)
        q = trusted * ensemble_value(self.critics, batch.observation, action, self.pessimism)
        return self._entropy_weight.value * log_pi + self._alpha.value * divergence - q

    def update(self, batch: Batch, step: Step) -> LossInfo:
        def objective() -> tuple[tf.Tensor, ...]:
            policy = self.actor.at(batch.observation)
            action, log_pi = policy.draw(self.generator)
            divergence = self._divergence(batch.observation, policy, action, batch.action)
            return self.actor_losses(batch, action, log_pi, divergence), divergence, log_pi

        alpha, entropy_weight = (m.value.read_value() for m in (self._alpha, self._entropy_weight))
        step.every(self._target_period, follow, self.target_critics, self.critics, self.tau)
        critic_loss, _ = self.fit_critics(batch, step)
        actor_loss, divergence, log_pi = step.descend(self.actor_optimizer, [self.actor], objective)
        discriminator_loss = self._fit_discriminator(batch, step)
        self._alpha.adapt(divergence - self._target_divergence, step)
        self._entropy_weight.adapt(log_pi - self.action_spec.shape[0], step)
        measures = tf.reduce_mean(divergence), alpha, entropy_weight
        info = BracInfo(critic_loss, actor_loss, discriminator_loss, *measures)
        return LossInfo(critic_loss + actor_loss, info)

    def _divergence(
        self, observation: Any, policy: Any, sampled: tf.Tensor, logged: tf.Tensor
    ) -> tf.Tensor:
        if self._discriminator is not None:
            return self._discriminator.divergence(observation, sampled, logged)
        assert self._behaviour is not None
        behaviour = self._behaviour.actor.at(observation)
        return _PRIMAL[self._divergence_name](policy, behaviour, self.generator)

    def _fit_discriminator(self, batch: Batch, step: Step) -> tf.Tensor | None:
        if self._discriminator is None:
            return None
        losses = []
        for observation, logged in ((batch.observation, batch.action), *batch.extras["fresh"]):
            sampled, _ = self.actor.at(observation).draw(self.generator)
            losses.append(
                self._discriminator.fit(observation, sampled, logged, self.generator, step)
            )
        return losses[0]
