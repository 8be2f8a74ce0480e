"""Seeded building blocks."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from rlhydra.seeding import draw_seed


def dense(rng: np.random.Generator, units: int, activation: str | None = None) -> tf.Module:
    # Uniform within 1/sqrt(fan-in), under which the published off-policy results were made.
    initializer = tf.keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform", draw_seed(rng))
    return tf.keras.layers.Dense(units, activation, kernel_initializer=initializer)


class Mlp(tf.keras.layers.Layer):
    """ReLU layers and a linear output."""

    def __init__(self, rng: np.random.Generator, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        self._stack = [*(dense(rng, units, "relu") for units in hidden), dense(rng, outputs)]

    def call(self, features: tf.Tensor) -> tf.Tensor:
        for layer in self._stack:
            features = layer(features)
        return features
