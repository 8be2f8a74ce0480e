"""From an observation to a feature vector."""

import tensorflow as tf


class Encoder(tf.keras.layers.Layer):
    def __init__(self, spec: tf.TensorSpec) -> None:
        super().__init__(autocast=False)
        self._size = spec.shape.num_elements()

    def call(self, observation: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.cast(observation, tf.float32), [-1, self._size])
