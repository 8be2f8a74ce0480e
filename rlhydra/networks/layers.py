"""Seeded building blocks."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.backend.xla import is_for_xla, times_column
from rlhydra.networks.normalization import BatchRenormalization
from rlhydra.seeding import draw_seed


def initializer(rng: np.random.Generator, orthogonal_gain: float | None = None) -> Any:
    if orthogonal_gain is not None:
        return tf.keras.initializers.Orthogonal(orthogonal_gain, draw_seed(rng))
    # Uniform within 1/sqrt(fan-in), under which the published off-policy results were made.
    return tf.keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform", draw_seed(rng))


class Mlp(tf.keras.layers.Layer):
    """Hidden layers and a linear output.

    With an `output_gain` the weights start orthogonal. With a `renorm_warmup` each layer's input
    is batch-renormalised. LayerNorm comes before each activation. `norm_place` puts the hidden
    layers' norms, of either kind, "before" or "after" their activation.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        hidden: Sequence[int],
        outputs: int,
        activation: str = "relu",
        output_gain: float | None = None,
        renorm_warmup: int | None = None,
        layer_norm: bool = False,
        norm_place: str | None = None,
        dense_layer: Any = tf.keras.layers.Dense,
    ) -> None:
        super().__init__()
        hidden_gain = None if output_gain is None else math.sqrt(2)

        def dense(units: int, gain: float | None, **options: Any) -> Any:
            start = initializer(rng, gain)
            return dense_layer(units, kernel_initializer=start, **options)

        def renorm() -> list[Any]:
            return [] if renorm_warmup is None else [BatchRenormalization(renorm_warmup)]

        stack = renorm()
        for units in hidden:
            before: list[Any] = []
            after: list[Any] = []
            (before if norm_place == "before" else after).extend(renorm())
            biased = not before  # a batch norm would take the bias away again
            if layer_norm:
                (after if norm_place == "after" else before).append(layer_normalization())
            if before:
                stack += [dense(units, hidden_gain, use_bias=biased), *before]
                stack += [tf.keras.layers.Activation(activation), *after]
            else:
                stack += [dense(units, hidden_gain, activation=activation), *after]
        self._stack = [*stack, dense(outputs, output_gain)]

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        *layers, last = self._stack
        for layer in layers:
            features = layer(features, training=training)
        is_column = type(last) is tf.keras.layers.Dense and last.built and last.units == 1
        if is_for_xla() and is_column and features.shape.rank == 2:
            return times_column(features, tf.convert_to_tensor(last.kernel)) + last.bias
        return last(features)

    @property
    def first_layer(self) -> tf.keras.layers.Layer:
        return self._stack[0]


class Residual(tf.keras.layers.Layer):
    """A block x + dense(activation(dense(norm(x)))) for each width, and a linear output of norm(x).

    A linear layer leads into the first block, and into any of another width. It takes the
    arguments of `Mlp`. The norm is LayerNorm unless batch renormalisation takes its place.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        hidden: Sequence[int],
        outputs: int,
        activation: str = "relu",
        output_gain: float | None = None,
        renorm_warmup: int | None = None,
        layer_norm: bool | None = None,
        dense_layer: Any = tf.keras.layers.Dense,
    ) -> None:
        super().__init__()
        normed = renorm_warmup is None if layer_norm is None else layer_norm
        inner_gain = None if output_gain is None else 1.0

        def dense(units: int, function: str | None = None, gain: float | None = inner_gain) -> Any:
            return dense_layer(units, function, kernel_initializer=initializer(rng, gain))

        def norms(layer_norm: bool = normed) -> list[Any]:
            renorm = [] if renorm_warmup is None else [BatchRenormalization(renorm_warmup)]
            return renorm + ([layer_normalization()] if layer_norm else [])

        self._opening = norms(layer_norm=False)  # which would hide the size of an observation
        self._entries = [[] if a == b else [dense(b)] for a, b in pairwise([0, *hidden])]
        self._blocks = [[*norms(), dense(width, activation), dense(width)] for width in hidden]
        self._closing = [*(norms() if hidden else []), dense(outputs, gain=output_gain)]

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        def through(layers: Sequence[Any], values: tf.Tensor) -> tf.Tensor:
            for layer in layers:
                values = layer(values, training=training)
            return values

        features = through(self._opening, features)
        for entry, block in zip(self._entries, self._blocks, strict=True):
            features = through(entry, features)
            features += through(block, features)
        return through(self._closing, features)


def layer_normalization() -> tf.keras.layers.Layer:
    # PyTorch's epsilon, under which the published results were made.
    return tf.keras.layers.LayerNormalization(epsilon=1e-5)


class Memory(tf.keras.layers.Layer):
    """An LSTM whose state is one tensor. TensorFlow's fused kernel unrolls it in one operation."""

    def __init__(self, rng: np.random.Generator, units: int) -> None:
        super().__init__()
        self._units = units
        self._initializer = tf.keras.initializers.GlorotUniform(draw_seed(rng))

    def build(self, shape: tf.TensorShape) -> None:
        gates = 4 * self._units
        self._kernel = self.add_weight(
            "kernel", (shape[-1] + self._units, gates), initializer=self._initializer
        )
        self._bias = self.add_weight("bias", (gates,), initializer="zeros")

    def call(
        self, features: tf.Tensor, state: tf.Tensor, steps: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`features` and the outputs have a row for each (sequence, step), in that order."""
        by_step = tf.transpose(tf.reshape(features, [-1, steps, features.shape[-1]]), [1, 0, 2])
        cell, output = tf.split(state, 2, -1)
        no_peephole = tf.zeros(self._units)
        lstm = tf.raw_ops.BlockLSTM(
            seq_len_max=steps,
            x=by_step,
            cs_prev=cell,
            h_prev=output,
            w=self._kernel,
            wci=no_peephole,
            wcf=no_peephole,
            wco=no_peephole,
            b=self._bias,
            cell_clip=-1,
        )
        outputs = tf.reshape(tf.transpose(lstm.h, [1, 0, 2]), [-1, self._units])
        return outputs, tf.concat([lstm.cs[-1], lstm.h[-1]], -1)
