"""Layers that normalise."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

CLIP = 10.0  # standard deviations
ENDLESS_WARMUP = 2**62  # makes `BatchRenormalization` plain batch normalisation


class Normalizer(tf.keras.layers.Layer):
    """Standardises [N, size] numbers by statistics that change only on `adopt`, never in use."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self.built = size, True
        self._mean = self.add_weight("mean", (size,), initializer="zeros", trainable=False)
        self._factor = self.add_weight("factor", (size,), initializer="ones", trainable=False)

    def adopt(self, mean: np.ndarray, factor: np.ndarray) -> None:
        self._mean.assign(mean.astype(np.float32), read_value=False)
        self._factor.assign(factor.astype(np.float32), read_value=False)

    def standardize(self, values: tf.Tensor, columns: np.ndarray) -> tf.Tensor:
        """`values` has those of the columns, which are all unless a network sees only some."""
        mean, factor = self._mean, self._factor
        if len(columns) < self.size:
            mean, factor = tf.gather(mean, columns), tf.gather(factor, columns)
        return tf.clip_by_value((values - mean) * factor, -CLIP, CLIP)


class Standardizer(NamedTuple):
    """A normaliser, and which of its columns a network sees."""

    normalizer: Normalizer
    columns: np.ndarray


class BatchRenormalization(tf.keras.layers.Layer):
    """Ioffe (2017). Keras' own has no plain batch normalisation to warm up with."""

    MOMENTUM, EPSILON, LARGEST_RATIO, LARGEST_SHIFT = 0.99, 1e-3, 3.0, 5.0

    def __init__(self, warmup_steps: int) -> None:
        super().__init__()
        self._warmup_steps = warmup_steps

    def build(self, shape: tf.TensorShape) -> None:
        size, how = shape[-1:], tf.VariableAggregation
        self._gain = self.add_weight("gain", size, initializer="ones")
        self._bias = self.add_weight("bias", size, initializer="zeros")
        running = {"trainable": False, "aggregation": how.MEAN}
        self._mean = self.add_weight("mean", size, initializer="zeros", **running)
        self._variance = self.add_weight("variance", size, initializer="ones", **running)
        self._steps = self.add_weight(
            "steps", (), tf.int64, "zeros", trainable=False, aggregation=how.ONLY_FIRST_REPLICA
        )

    def call(self, values: tf.Tensor, training: bool = False) -> tf.Tensor:
        running_factor = tf.math.rsqrt(self._variance + self.EPSILON)
        if not training:
            return (values - self._mean) * (running_factor * self._gain) + self._bias
        mean = tf.reduce_mean(values, 0)
        centred = values - mean
        variance = tf.reduce_mean(tf.square(centred), 0)
        factor = tf.math.rsqrt(variance + self.EPSILON)
        warm = tf.cast(self._steps >= self._warmup_steps, tf.float32)
        most_ratio, most_shift = 1 + warm * (self.LARGEST_RATIO - 1), warm * self.LARGEST_SHIFT
        ratio = tf.clip_by_value(running_factor / factor, 1 / most_ratio, most_ratio)
        shift = tf.clip_by_value((mean - self._mean) * running_factor, -most_shift, most_shift)
        self._mean.assign_add((1 - self.MOMENTUM) * (mean - self._mean))
        self._variance.assign_add((1 - self.MOMENTUM) * (variance - self._variance))
        self._steps.assign_add(1)
        gain = factor * tf.stop_gradient(ratio) * self._gain
        return centred * gain + (tf.stop_gradient(shift) * self._gain + self._bias)
