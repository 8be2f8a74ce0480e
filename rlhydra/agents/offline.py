"""The parts that offline agents share."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep, Transition

from rlhydra.agents.base import Agent, CriticAgent, alias
from rlhydra.agents.schedules import is_always_one, may_be_nonzero
from rlhydra.agents.training import adam, follow, total
from rlhydra.agents.updating import Batch, Step
from rlhydra.networks.heads import Architecture, Critic, copy_weights

_INSIDE_BOUNDS = 1 - 1e-3


class Offline(Agent):
    """For a `TFAgent` that calls its stock constructor and writes `_update(experience, step)`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super(Agent, self).__init__(*arguments, **options)


class EnsembleAgent(CriticAgent):
    """An agent that keeps its critics in an `Ensemble`."""

    ensemble = alias("_ensemble")
    critics = alias("_ensemble.critics")
    target_critics = alias("_ensemble.targets")
    critic_optimizer = alias("_ensemble._optimizer")


class Ensemble(tf.Module):
    """Critics, their targets, and their optimiser."""

    def __init__(
        self, plan: Architecture, size: int, learning_rate: float, pessimism: float, tau: float
    ) -> None:
        super().__init__()
        self.critics = [Critic(plan) for _ in range(size)]
        self.targets = [Critic(plan.for_targets()) for _ in range(size)]
        for critic, target in zip(self.critics, self.targets, strict=True):
            copy_weights(target, critic)
        self._optimizer = adam(learning_rate)
        self._pessimism, self._tau = pessimism, tau

    def mixed(self, networks: Sequence[Critic], observation: Any, action: tf.Tensor) -> tf.Tensor:
        """`action` may have an axis of samples in front."""
        values = tf.stack([net.at(observation, action) for net in networks])
        lowest, share = tf.reduce_min(values, 0), self._pessimism
        if is_always_one(share):
            return lowest
        return share * lowest + (1 - share) * tf.reduce_max(values, 0)

    def fit(self, experience: Transition, target: tf.Tensor, step: Step) -> tf.Tensor:
        batch = Batch(experience)

        def losses() -> tf.Tensor:
            values = (critic.at(batch.observation, batch.action) for critic in self.critics)
            return total([tf.square(value - target) for value in values])

        return step.descend(self._optimizer, self.critics, losses)

    def move_targets(self) -> None:
        follow(self.targets, self.critics, self._tau)


class Multiplier(tf.Module):
    """A weight in [0, most]. If it is learned, it grows while its constraint is violated."""

    def __init__(self, start: float, learning_rate: float | None, most: float = np.inf) -> None:
        super().__init__()
        self.is_learned = may_be_nonzero(learning_rate)
        self._optimizer = adam(cast(float, learning_rate)) if self.is_learned else None
        self.value: Any = start  # if it is scheduled
        if self.is_learned or not tf.is_tensor(start):
            self.value = tf.Variable(start, constraint=lambda x: tf.clip_by_value(x, 0, most))

    def adapt(self, violation: tf.Tensor, step: Step) -> None:
        if self._optimizer and step.learning:
            self._optimizer.apply_gradients([(-step.mean(violation), self.value)])


class BestOfSamples(TFPolicy):
    """Acts by the proposal that a critic values most.

    The noise behind the proposals is drawn once, so that a saved policy is a plain function.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        proposer: Any,
        critic: Critic,
        noise: np.ndarray,
    ) -> None:
        super().__init__(time_step_spec, action_spec)
        self._proposer = proposer
        self._critic = critic
        self._noise = tf.Variable(noise[:, None], dtype=tf.float32, trainable=False)

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        proposals = self._proposer.propose(time_step.observation, self._noise)
        best = tf.argmax(value_of_samples(self._critic, time_step.observation, proposals), 0)
        action = tf.gather(tf.transpose(proposals, [1, 0, 2]), best, batch_dims=1)
        return PolicyStep(tfp.distributions.Deterministic(action))


def value_of_samples(critic: Critic, observation: Any, action: tf.Tensor) -> tf.Tensor:
    return critic.at(observation, action)


def inside_bounds(action: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(action, -_INSIDE_BOUNDS, _INSIDE_BOUNDS)
