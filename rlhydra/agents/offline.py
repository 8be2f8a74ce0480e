"""The parts that offline agents share."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep

from rlhydra.agents.updating import Step
from rlhydra.backend.optimizers import adam
from rlhydra.backend.tracing import is_always_one, may_be_nonzero

_INSIDE_BOUNDS = 1 - 1e-3


def ensemble_value(
    critics: Sequence[Any], observation: Any, action: tf.Tensor, pessimism: float = 1
) -> tf.Tensor:
    """Between their lowest and highest value. `action` may have an axis of samples in front."""
    values = tf.stack([critic.at(observation, action) for critic in critics])
    lowest = tf.reduce_min(values, 0)
    if is_always_one(pessimism):
        return lowest
    return pessimism * lowest + (1 - pessimism) * tf.reduce_max(values, 0)


class Multiplier(tf.Module):
    """A weight in [0, most]. If it is learned, it grows while its constraint is violated."""

    def __init__(self, start: float, learning_rate: float | None, most: float = np.inf) -> None:
        super().__init__()
        learned = may_be_nonzero(learning_rate)
        self._optimizer = adam(cast(float, learning_rate)) if learned else None
        self.value: Any = start  # if it is scheduled
        if learned or not tf.is_tensor(start):
            self.value = tf.Variable(
                start, trainable=learned, constraint=lambda x: tf.clip_by_value(x, 0, most)
            )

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
        critic: Any,
        noise: np.ndarray,
    ) -> None:
        super().__init__(time_step_spec, action_spec)
        self._proposer = proposer
        self._critic = critic
        self._noise = tf.Variable(noise[:, None], dtype=tf.float32, trainable=False)

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        proposals = self._proposer.propose(time_step.observation, self._noise)
        best = tf.argmax(self._critic.at(time_step.observation, proposals), 0)
        action = tf.gather(tf.transpose(proposals, [1, 0, 2]), best, batch_dims=1)
        return PolicyStep(tfp.distributions.Deterministic(action))


def inside_bounds(action: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(action, -_INSIDE_BOUNDS, _INSIDE_BOUNDS)
