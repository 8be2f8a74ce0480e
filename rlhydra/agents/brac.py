"""Behaviour Regularized Actor Critic (Wu, Tucker and Nachum 2019)."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.base import CriticAgent
from rlhydra.agents.bc import Bc
from rlhydra.agents.exploration import StochasticPolicy
from rlhydra.agents.offline import (
    BestOfSamples,
    Multiplier,
    ensemble_value,
    inside_bounds,
)
from rlhydra.agents.updating import Batch, Step, loss_info
from rlhydra.backend.optimizers import adam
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
from rlhydra.networks.distributions import SquashedNormal
from rlhydra.networks.heads import Critic, Head, NarrowActor
from rlhydra.networks.structure import follow
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.directory import RunDirectory
from rlhydra.seeding import draw_seed
from rlhydra.system.files import plain_name

_SAMPLES = 4
_KERNEL_WIDTH = 20.0
_PENALTY_WEIGHT = 5.0

_LARGEST_ALPHA = 500.0
_TEST_SAMPLES = 10


def primal_kl(policy: SquashedNormal, behaviour: SquashedNormal, generator: Any) -> tf.Tensor:
    """As every divergence here, an estimate of how far each state's policy is from the data."""
    actions, log_pi = policy.draw(generator, _SAMPLES)
    return tf.reduce_mean(log_pi - behaviour.log_prob(inside_bounds(actions)), 0)


def mmd(policy: SquashedNormal, behaviour: SquashedNormal, generator: Any) -> tf.Tensor:
    ours, theirs = (side.draw(generator, _SAMPLES)[0] for side in (policy, behaviour))

    def closeness(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        distances = tf.reduce_sum(tf.abs(x[:, None] - y[None]), -1)
        return tf.reduce_mean(tf.exp(-distances / _KERNEL_WIDTH), (0, 1))

    return closeness(ours, ours) + closeness(theirs, theirs) - 2 * closeness(ours, theirs)


_PRIMAL = {"kl": primal_kl, "mmd": mmd}


class Discriminator(tf.Module):
    """The dual form: a network that learns to tell the policy's actions from logged ones."""

    def __init__(self, network: Critic, kl: bool, learning_rate: float) -> None:
        super().__init__()
        self.network = network
        self._kl = kl
        self._optimizer = adam(learning_rate)

    def divergence(self, observation: Any, sampled: tf.Tensor, logged: tf.Tensor) -> tf.Tensor:
        features = self.network.features_at(observation)
        ours, theirs = (self.network.value(features, action) for action in (sampled, logged))
        if self._kl:
            return 1 + tf.math.log(tf.nn.softplus(ours) + 1e-8) - tf.nn.softplus(theirs)
        return ours - theirs

    def fit(
        self, observation: Any, sampled: tf.Tensor, logged: tf.Tensor, generator: Any, step: Step
    ) -> tf.Tensor:
        between = sampled + generator.uniform([tf.shape(logged)[0], 1]) * (logged - sampled)

        def losses() -> tf.Tensor:
            features = self.network.features_at(observation)
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(between)
                score = self.network.value(features, between)
            slope = tf.sqrt(tf.reduce_sum(tf.square(tape.gradient(score, between)), -1) + 1e-8)
            penalty = _PENALTY_WEIGHT * tf.square(tf.nn.relu(slope - 1))
            return penalty - self.divergence(observation, sampled, logged)

        return step.descend(self._optimizer, [self.network], losses)


class Brac(CriticAgent):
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
        self._make_critics(networks.critic(wide), critics, adam(critic_learning_rate))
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
        _load_behaviour(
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
        return loss_info(
            critic_loss + actor_loss,
            critic_loss=critic_loss,
            actor_loss=actor_loss,
            discriminator_loss=discriminator_loss,
            divergence=tf.reduce_mean(divergence),
            alpha=alpha,
            entropy_weight=entropy_weight,
        )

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


def _load_behaviour(actor: Head, hidden: Sequence[int], path: str, networks: Networks) -> None:
    """Takes a finished run of behaviour cloning as the model of the data."""
    key, run = f"agent.behaviour_run={path}", RunDirectory(path)
    finished = run.exists() and run.manifest().finished
    if not finished or (agent := (config := run.config()).agent).name != "bc":
        raise ConfigError(f"{key}: not a finished run of agent=bc")
    if agent.arguments["hidden"] != list(hidden):
        raise ConfigError(f"{key}: needs agent.behaviour_hidden={agent.arguments['hidden']}")
    if config.network.side("actor") != networks.settings.side("actor"):
        raise ConfigError(f"{key}: its network keys differ from those of this run's actor")
    if agent.normalize_observations or networks.normalizer:
        raise ConfigError(f"{key}: neither run may have agent.normalize_observations")
    if (checkpoint := Checkpoints(run.checkpoints).newest()) is None:
        raise ConfigError(f"{key}: its checkpoints are gone")
    saved = tf.train.Checkpoint(agent=tf.train.Checkpoint(actor=actor))
    try:
        with plain_name(checkpoint) as folder:
            saved.read(str(folder / "agent")).expect_partial().assert_existing_objects_matched()
    except (ValueError, AssertionError):
        raise ConfigError(f"{key}: was trained on other spaces") from None
