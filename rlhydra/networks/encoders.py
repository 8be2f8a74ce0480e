"""From observations of any supported space to rows of features."""

from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.backend.tracing import in_chunks
from rlhydra.envs.spaces import image_axes
from rlhydra.envs.specs import MASK_NAME
from rlhydra.networks.layers import initializer, layer_normalization
from rlhydra.networks.normalization import Standardizer

# Convolutions as (filters, size, stride), and the features that they end in.
_ATARI = ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512)  # Mnih et al. 2015
_SMALLEST_FOR_ATARI = 36
_SMALL = ([(16, 3, 1), (16, 3, 2)], 128)


def image_axes_of(spec: tf.TensorSpec, layout: str | None = None) -> tuple[int, int] | None:
    bounded = hasattr(spec, "maximum")  # false under env.plain_bytes
    return image_axes(spec.shape.as_list(), layout, bounded) if spec.dtype == tf.uint8 else None


def is_mask(spec: tf.TensorSpec) -> bool:
    return (spec.name or "").startswith(MASK_NAME)


def is_numbers(spec: tf.TensorSpec) -> bool:
    """Whether a leaf is neither an image, a choice nor part of an action mask."""
    return spec.dtype != tf.int32 and image_axes_of(spec) is None and not is_mask(spec)


def count_numbers(spec: Any) -> int:
    return sum(leaf.shape.num_elements() for leaf in tf.nest.flatten(spec) if is_numbers(leaf))


def allowed_actions(spec: Any, observation: Any) -> tf.Tensor | None:
    """[N, choices] of booleans, if there is a mask. An empty one, as at the end, allows all."""
    pairs = zip(tf.nest.flatten(spec), tf.nest.flatten(observation), strict=True)
    parts = [tf.reshape(leaf, [-1, s.shape.num_elements()]) for s, leaf in pairs if is_mask(s)]
    if not parts:
        return None
    allowed = tf.concat(parts, -1) != 0
    return allowed | ~tf.reduce_any(allowed, -1, keepdims=True)


def numbers(spec: Any, observation: Any) -> tf.Tensor | None:
    """The leaves that are numbers, side by side. None if there are none."""
    columns = [
        tf.reshape(tf.cast(leaf, tf.float32), [-1, leaf_spec.shape.num_elements()])
        for leaf_spec, leaf in zip(tf.nest.flatten(spec), tf.nest.flatten(observation), strict=True)
        if is_numbers(leaf_spec)
    ]
    return tf.concat(columns, -1) if columns else None


class Encoder(tf.keras.layers.Layer):
    """Any outer axes of the observation, such as (sequence, step), are merged into one."""

    def __init__(
        self,
        spec: Any,
        rng: np.random.Generator,
        standardizer: Standardizer | None = None,
        image_layout: str | None = None,
        layer_norm: bool = False,
    ) -> None:
        super().__init__(autocast=False)
        self._specs = tf.nest.flatten(spec)
        self._normalizer: Any = standardizer and standardizer.normalizer
        self.columns: Any = standardizer and standardizer.columns
        self._pixels = {
            str(index): _Pixels(leaf, axes, rng, layer_norm)
            for index, leaf in enumerate(self._specs)
            if (axes := image_axes_of(leaf, image_layout))
        }

    def call(self, observation: Any, training: bool = False) -> tf.Tensor:
        leaves = tf.nest.flatten(observation)
        parts = []
        if (plain := numbers(list(self._specs), leaves)) is not None:
            parts.append(
                self._normalizer.standardize(plain, self.columns) if self._normalizer else plain
            )
        for index, (spec, leaf) in enumerate(zip(self._specs, leaves, strict=True)):
            if str(index) in self._pixels:
                parts.append(self._pixels[str(index)](leaf))
            elif spec.dtype == tf.int32:
                parts.append(_one_hot(spec, leaf))
        if not parts:  # the mask is all that there is
            parts.append(tf.cast(allowed_actions(list(self._specs), leaves), tf.float32))
        return tf.concat(parts, -1)


def _one_hot(spec: Any, leaf: tf.Tensor) -> tf.Tensor:
    """A vector for each entry, side by side."""
    first, last = (np.broadcast_to(x, spec.shape).ravel() for x in (spec.minimum, spec.maximum))
    counts = last - first + 1
    values = np.concatenate([np.arange(a, b + 1) for a, b in zip(first, last, strict=True)])
    entries = tf.gather(
        tf.reshape(leaf, [-1, len(counts)]), np.repeat(range(len(counts)), counts), axis=1
    )
    return tf.cast(entries == values.astype(np.int32), tf.float32)


class _Pixels(tf.keras.layers.Layer):
    def __init__(
        self, spec: tf.TensorSpec, axes: tuple[int, int], rng: np.random.Generator, layer_norm: bool
    ) -> None:
        super().__init__(autocast=False)
        self._spec, self._axes = spec, axes
        self._bounds = [int(getattr(spec, *end)) for end in (("minimum", 0), ("maximum", 255))]
        self.reading = f"images of axes {axes} in {self._bounds}"
        sides = np.array([spec.shape[axis] for axis in axes])
        convolutions, features = _ATARI if sides.min() >= _SMALLEST_FOR_ATARI else _SMALL

        def hidden(kind: Any, *sizes: Any) -> list[Any]:
            start = initializer(rng, 2**0.5)
            if not layer_norm:
                return [kind(*sizes, activation="relu", kernel_initializer=start)]
            layer = kind(*sizes, kernel_initializer=start)
            return [layer, layer_normalization(), tf.keras.layers.ReLU()]

        stack = []
        for filters, size, stride in convolutions:
            # Without padding, strides that do not come out even would skip the far edges.
            padding = "same" if ((sides - size) % stride).any() else "valid"
            sides = -(-(sides - (0 if padding == "same" else size - 1)) // stride)
            stack += hidden(tf.keras.layers.Conv2D, filters, size, stride, padding)
        self._flat_at = len(stack) + 1
        self._stack = [*stack, tf.keras.layers.Flatten(), *hidden(tf.keras.layers.Dense, features)]

    def call(self, images: tf.Tensor) -> tf.Tensor:
        images = tf.reshape(images, [-1, *self._spec.shape])
        features = in_chunks(self._convolved, images)
        for layer in self._stack[self._flat_at :]:
            features = layer(features)
        return features

    def _convolved(self, images: tf.Tensor) -> tf.Tensor:
        shape = self._spec.shape.as_list()
        order = [*self._axes, *(axis for axis in range(len(shape)) if axis not in self._axes)]
        height, width = (shape[axis] for axis in self._axes)
        channels = int(np.prod(shape)) // (height * width)
        low, high = self._bounds
        features = tf.cast(images, tf.float32)  # first, since only floats are transposed quickly
        features = (features - low if low else features) / max(1, high - low)
        if order != sorted(order):
            features = tf.transpose(features, [0, *(axis + 1 for axis in order)])
        features = tf.reshape(features, [-1, height, width, channels])
        for layer in self._stack[: self._flat_at]:
            features = layer(features)
        return features
