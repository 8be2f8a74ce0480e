"""A critic that gives a distribution over returns (Bellemare et al. 2017)."""

from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.networks.architecture import Architecture
from rlhydra.networks.heads import Conditioned


class CategoricalCritic(Conditioned):
    """`at` is the mean, [N], of a distribution over evenly spaced `atoms` in [-bound, bound]."""

    def __init__(self, plan: Architecture, atoms: int, bound: float) -> None:
        super().__init__(plan, plan.action_size, atoms)
        self.atoms, self.bound = np.linspace(-bound, bound, atoms, dtype=np.float32), bound

    def output_for(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.mean(tf.nn.softmax(super().output_for(features, training)))

    def logits_at(self, observation: Any, action: tf.Tensor, training: bool = False) -> tf.Tensor:
        """[N, atoms]. With `training`, norms use the batch's statistics, as in a `descend`."""
        return super().output_for(tf.concat([self.features_at(observation), action], -1), training)

    def mean(self, masses: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(masses * self.atoms, -1)

    def project(self, returns: tf.Tensor, masses: tf.Tensor) -> tf.Tensor:
        """Splits the mass of each return between the atoms beside it. All are [N, atoms]."""
        rows, last = tf.shape(masses)[0], len(self.atoms) - 1
        places = tf.clip_by_value((returns + self.bound) * (last / (2 * self.bound)), 0, last)
        below = tf.minimum(tf.floor(places), last - 1)
        upwards = masses * (places - below)
        slots = tf.cast(below, tf.int32) + len(self.atoms) * tf.range(rows)[:, None]
        both = tf.stack([masses - upwards, upwards]), tf.stack([slots, slots + 1])
        sums = tf.math.unsorted_segment_sum(*both, rows * len(self.atoms))
        return tf.reshape(sums, [-1, len(self.atoms)])
