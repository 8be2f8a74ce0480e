"""Critics that learn a vector for each step, such as a distribution of returns, and their losses.

Their `at` gives one value, as any critic's does, and their `of` gives the vector.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.networks.architecture import Architecture
from rlhydra.networks.heads import ActionScores, Conditioned


class ActionVectors(ActionScores):
    """`size` numbers for each choice; with None, a single one. `at` gives their `value`, [N, A].

    With `dueling`, each is the sum of the state's and of the choice's, less the choices' mean.
    """

    def __init__(self, plan: Architecture, size: int | None, dueling: bool = False) -> None:
        super().__init__(plan, outputs=(plan.action_size + dueling) * (size or 1))
        self.value_shape = () if size is None else (size,)
        self._rows, self._size, self._dueling = plan.action_size + dueling, size or 1, dueling

    def value(self, vectors: tf.Tensor) -> tf.Tensor:
        """From [..., size] to [...]. By default their mean, as suits quantiles."""
        return tf.reduce_mean(vectors, -1)

    def of(self, observation: Any, action: tf.Tensor) -> tf.Tensor:
        """The vectors of these actions, [N, size]."""
        vectors = self._vectors(self._outputs(self.features_at(observation)))
        chosen = tf.reduce_sum(vectors * tf.one_hot(action, vectors.shape[1])[:, :, None], 1)
        return chosen if self.value_shape else chosen[:, 0]

    def values_of(self, outputs: tf.Tensor) -> tf.Tensor:
        return self.value(self._vectors(outputs))

    def _vectors(self, outputs: tf.Tensor) -> tf.Tensor:
        vectors = tf.reshape(outputs, [-1, self._rows, self._size])
        if not self._dueling:
            return vectors
        state, choices = vectors[:, :1], vectors[:, 1:]
        return state + choices - tf.reduce_mean(choices, 1, keepdims=True)


class VectorCritic(Conditioned):
    """`size` numbers for (observation, action). `at` gives their `value`, [N]."""

    def __init__(self, plan: Architecture, size: int) -> None:
        super().__init__(plan, plan.action_size, size)
        self.value_shape = (size,)

    def value(self, vectors: tf.Tensor) -> tf.Tensor:
        """From [..., size] to [...]. By default their mean, as suits quantiles."""
        return tf.reduce_mean(vectors, -1)

    def of(self, observation: Any, action: tf.Tensor) -> tf.Tensor:
        """[N, size]"""
        return super().output_for(tf.concat([self.features_at(observation), action], -1))

    def values_of(self, outputs: tf.Tensor) -> tf.Tensor:
        return self.value(outputs)

    def output_for(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.value(super().output_for(features, training))


class Atoms:
    """Evenly spaced returns, over which a categorical critic spreads its mass."""

    def __init__(self, count: int, low: float, high: float) -> None:
        self.values, self._low, self._high = np.linspace(low, high, count, dtype="f4"), low, high

    def mean(self, masses: tf.Tensor) -> tf.Tensor:
        """From [..., atoms] to [...]."""
        return tf.reduce_sum(masses * self.values, -1)

    def beyond(self, returns: tf.Tensor, masses: tf.Tensor) -> tf.Tensor:
        """The mass that `project` clips, [N]."""
        is_outside = (returns < self._low) | (returns > self._high)
        return tf.reduce_sum(tf.where(is_outside, masses, 0), -1)

    def project(self, returns: tf.Tensor, masses: tf.Tensor) -> tf.Tensor:
        """Splits the mass of each return between the atoms beside it. All are [N, atoms]."""
        rows, count, last = tf.shape(masses)[0], len(self.values), len(self.values) - 1
        places = tf.clip_by_value(
            (returns - self._low) * (last / (self._high - self._low)), 0, last
        )
        below = tf.minimum(tf.floor(places), last - 1)
        upwards = masses * (places - below)
        slots = tf.cast(below, tf.int32) + count * tf.range(rows)[:, None]
        both = tf.stack([masses - upwards, upwards]), tf.stack([slots, slots + 1])
        return tf.reshape(tf.math.unsorted_segment_sum(*both, rows * count), [-1, count])


def quantile_losses(quantiles: tf.Tensor, targets: tf.Tensor, kappa: Any = 1.0) -> tf.Tensor:
    """The Huber loss of each of the `quantiles`, [N, K], in the mean over the `targets`, [N, M].

    Quantile i is that of the share (i + 1/2) / K. The loss is quadratic within `kappa`.
    """
    count = quantiles.shape[-1]
    shares = ((np.arange(count) + 0.5) / count).astype(np.float32)[:, None]
    errors = targets[:, None, :] - quantiles[:, :, None]
    clipped = tf.stop_gradient(tf.clip_by_value(errors / kappa, -1, 1))
    slopes = tf.where(errors < 0, 1 - shares, shares) * clipped
    # This is Huber's function over kappa, and its gradient is the slope.
    return tf.reduce_mean(slopes * (errors - 0.5 * kappa * clipped), -1)
