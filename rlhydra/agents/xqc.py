"""XQC (Palenicek et al. 2025): SAC with batch norms, unit weights and categorical critics."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import TimeStep

from rlhydra.agents.base import twin_error
from rlhydra.agents.crossq import JointBatchSac
from rlhydra.agents.updating import Batch, Step, total
from rlhydra.config.types import (
    Finite,
    Fixed,
    Layers,
    Positive,
    PositiveInt,
    Several,
    Share,
    UnitInterval,
)
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import Conditioned, Head, SquashedActor
from rlhydra.networks.normalization import ENDLESS_WARMUP
from rlhydra.networks.returns import Atoms
from rlhydra.networks.structure import follow


class CategoricalCritic(Conditioned):
    """Gives a distribution over returns (Bellemare et al. 2017). `at` is its mean, [N].

    Its `atoms` are evenly spaced in [-bound, bound].
    """

    def __init__(self, plan: Architecture, atoms: int, bound: float) -> None:
        super().__init__(plan, plan.action_size, atoms)
        self.support = Atoms(atoms, -bound, bound)
        self.atoms = self.support.values

    def output_for(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.mean(tf.nn.softmax(super().output_for(features, training)))

    def logits_at(self, observation: Any, action: tf.Tensor, training: bool = False) -> tf.Tensor:
        """[N, atoms]. With `training`, norms use the batch's statistics, as in a `descend`."""
        return super().output_for(tf.concat([self.features_at(observation), action], -1), training)

    def mean(self, masses: tf.Tensor) -> tf.Tensor:
        return self.support.mean(masses)

    def project(self, returns: tf.Tensor, masses: tf.Tensor) -> tf.Tensor:
        """Splits the mass of each return between the atoms beside it. All are [N, atoms]."""
        return self.support.project(returns, masses)


class _Actor(SquashedActor):
    log_scale_range = (-10.0, 2.0)


class Xqc(JointBatchSac):
    """Override `td_target`, `critic_losses` or `actor_losses`.

    The first gives the mean of the target distribution. Its shape is the lower target critic's.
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
        critic_hidden: Layers,
        atoms: Several,
        value_bound: Fixed[Positive],
        fit_returns: bool,
        tau: Share,
        policy_delay: PositiveInt,
        initial_temperature: Fixed[Positive],
        target_entropy: Finite | Literal["half"] | None,
        actor_learning_rate: Positive | None = None,
    ) -> None:
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden, orthogonal=True)
        plan = dataclasses.replace(plan, renorm_warmup=ENDLESS_WARMUP, norm_place="before")
        self._atoms, self._value_bound = atoms, value_bound
        actor = self.make_actor(networks.actor(plan))
        critic = networks.critic(dataclasses.replace(plan, hidden=critic_hidden))
        critics = [self.make_critic(critic) for _ in range(2)]
        super().__init__(
            time_step_spec,
            action_spec,
            rng,
            actor,
            critics,
            gamma,
            learning_rate,
            0.9,
            policy_delay,
            initial_temperature,
            target_entropy,
            actor_learning_rate,
        )
        _scale_units([actor, *critics])
        self.target_critics, self.tau = [network.make_target() for network in critics], tau
        self.return_bound = value_bound if fit_returns else None

    def make_actor(self, plan: Architecture) -> Head:
        """Its `at` gives a distribution that has `draw`."""
        return _Actor(plan)

    def make_critic(self, plan: Architecture) -> Head:
        """With the methods of `CategoricalCritic`."""
        return CategoricalCritic(plan, self._atoms, self._value_bound)

    def critic_losses(
        self, batch: Batch, logits: Sequence[tf.Tensor], target: tf.Tensor
    ) -> tf.Tensor:
        """Each step's loss, [N], given every critic's logits and the target masses, [N, atoms]."""
        return -tf.reduce_sum(target * total([tf.nn.log_softmax(own) for own in logits]), -1)

    def fit_critics(self, batch: Batch, step: Step, both: Any, log_pi: tf.Tensor) -> Any:
        critic = self.critics[0]
        later = (tf.split(c.logits_at(*both, training=True), 2)[1] for c in self.target_critics)
        masses = [tf.nn.softmax(logits) for logits in later]
        next_q = [critic.mean(own) for own in masses]
        lower = tf.where((next_q[0] <= next_q[1])[:, None], *masses)
        mean = self.td_target(batch, next_q, log_pi)
        spread = critic.atoms - tf.minimum(*next_q)[:, None]
        returns = mean[:, None] + (self.gamma * batch.discount)[:, None] * spread
        target = critic.project(returns, lower)
        self.log("edge_mass", target[:, 0] + target[:, -1])

        def objective() -> tuple[tf.Tensor, tf.Tensor]:
            logits = [tf.split(c.logits_at(*both), 2)[0] for c in self.critics]
            errors = [critic.mean(tf.nn.softmax(own) - target) for own in logits]
            return self.critic_losses(batch, logits, target), twin_error(errors)

        results = step.descend(self.critic_optimizer, self.critics, objective)
        step.every(1, _keep_units, self.critics)
        step.every(1, follow, self.target_critics, self.critics, self.tau)
        return results

    def fit_actor(self, batch: Batch, step: Step) -> None:
        super().fit_actor(batch, step)
        _keep_units([self.actor])


def _keep_units(networks: Sequence[Head]) -> None:
    tf.distribute.get_replica_context().merge_call(lambda _: _scale_units(networks))


def _scale_units(networks: Sequence[Head]) -> None:
    """Gives each unit's incoming weights a norm of 1."""
    for kernel in (kernel for network in networks for kernel in network.torso_kernels):
        kernel.assign(tf.math.l2_normalize(kernel, 0), read_value=False)
