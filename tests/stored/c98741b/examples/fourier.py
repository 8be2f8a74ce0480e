"""An encoder that adds learned Fourier features to a vector of observations."""

import tensorflow as tf


class FourierFeatures(tf.keras.layers.Layer):
    def __init__(self, observation_spec, rng, waves: int = 32, scale: float = 0.5):
        super().__init__()
        start = rng.normal(0, scale, (observation_spec.shape[0], waves))
        self.frequencies = tf.Variable(start, dtype=tf.float32)

    def call(self, observation):  # [N, size] to [N, size + 2 * waves]
        phases = observation @ self.frequencies
        return tf.concat([observation, tf.sin(phases), tf.cos(phases)], -1)
