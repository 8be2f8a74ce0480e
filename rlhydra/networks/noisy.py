"""Dense layers with learned noise on their weights (Fortunato et al. 2018)."""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

_IS_ON = ContextVar("noise", default=False)


@contextlib.contextmanager
def noise_on() -> Iterator[None]:
    """Otherwise a `NoisyDense` computes with its mean weights."""
    token = _IS_ON.set(True)
    try:
        yield
    finally:
        _IS_ON.reset(token)


class NoisyDense(tf.keras.layers.Dense):
    """weights = mean + deviation * outer(noise of the inputs, noise of the outputs)

    The noise is a variable, so it is checkpointed and reaches the workers with the weights. The
    deviations begin at `scale` over the root of the number of inputs.
    """

    def __init__(self, *arguments: Any, scale: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._scale = scale

    def build(self, shape: tf.TensorShape) -> None:
        super().build(shape)
        start = tf.keras.initializers.Constant(self._scale / math.sqrt(shape[-1]))
        # The last row is the bias's, whose input is always 1.
        self._deviation = self.add_weight("deviation", (shape[-1] + 1, self.units), None, start)
        self._noise = self.add_weight(
            "noise",
            (shape[-1] + self.units,),
            initializer="zeros",
            trainable=False,
            aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
        )

    def redraw(self, generator: tf.random.Generator) -> None:
        drawn = generator.normal(self._noise.shape)
        self._noise.assign(tf.sign(drawn) * tf.sqrt(tf.abs(drawn)), read_value=False)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        if not _IS_ON.get():
            return super().call(values)
        before, after = self._noise[: -self.units], self._noise[-self.units :]
        noise = self._deviation * tf.concat([before, [1.0]], 0)[:, None] * after
        sums = values @ (self.kernel + noise[:-1])
        return self.activation(sums + self.bias + noise[-1] if self.use_bias else sums)


def redraw_noise(network: tf.Module, generator: tf.random.Generator) -> None:
    """Of each `NoisyDense` in it."""
    for layer in network.submodules:
        if isinstance(layer, NoisyDense):
            layer.redraw(generator)
