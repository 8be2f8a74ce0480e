"""Action distributions, in far fewer operations than TensorFlow Probability's general ones."""

import math
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

_LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)
_INSIDE_ONE = 1 - 1e-6  # atanh(1) is infinite


class DiagonalNormal(tfp.distributions.Distribution):
    def __init__(self, loc: tf.Tensor, log_scale: tf.Tensor, name: str = "Normal") -> None:
        self.loc, self.log_scale = loc, log_scale
        super().__init__(
            dtype=tf.float32,
            reparameterization_type=tfp.distributions.FULLY_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=True,
            parameters={"loc": loc, "log_scale": log_scale, "name": name},
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> dict[str, Any]:
        vector = tfp.util.ParameterProperties(event_ndims=1)
        return {"loc": vector, "log_scale": vector}

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        return self._log_prob_of_noise((value - self.loc) * tf.exp(-self.log_scale))

    def _log_prob_of_noise(self, noise: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(0.5 * tf.square(noise) + (self.log_scale + _LOG_SQRT_TWO_PI), -1)

    def _sample_n(self, n: tf.Tensor, seed: Any = None) -> tf.Tensor:
        shape = tf.concat([[n], tf.shape(self.loc)], 0)
        noise = tf.random.stateless_normal(shape, tfp.random.sanitize_seed(seed))
        return self.loc + tf.exp(self.log_scale) * noise

    def _entropy(self) -> tf.Tensor:
        return tf.reduce_sum(self.log_scale + (0.5 + _LOG_SQRT_TWO_PI), -1)

    def _mode(self) -> tf.Tensor:
        return self.loc

    def _event_shape(self) -> tf.TensorShape:
        return self.loc.shape[-1:]


class SquashedNormal(DiagonalNormal):
    """tanh of a diagonal Gaussian. Its mode is the squashed mean, by convention."""

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> dict[str, Any]:
        return DiagonalNormal._parameter_properties(dtype)  # a subclass must restate them

    def draw(
        self, generator: tf.random.Generator, samples: int | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A reparameterised sample and its log-density, exact even where tanh saturates."""
        shape = tf.shape(self.loc)
        noise = generator.normal(shape if samples is None else tf.concat([[samples], shape], 0))
        raw = self.loc + tf.exp(self.log_scale) * noise
        return tf.tanh(raw), self._log_prob_of_noise(noise) - _log_slope_of_tanh(raw)

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        raw = tf.atanh(tf.clip_by_value(value, -_INSIDE_ONE, _INSIDE_ONE))
        return super()._log_prob(raw) - _log_slope_of_tanh(raw)

    def _sample_n(self, n: tf.Tensor, seed: Any = None) -> tf.Tensor:
        return tf.tanh(super()._sample_n(n, seed))

    def _entropy(self) -> tf.Tensor:
        raise NotImplementedError("it has no closed form")

    def _mode(self) -> tf.Tensor:
        return tf.tanh(self.loc)


class Factored(tfp.distributions.Distribution):
    """Over rows of Gaussian numbers and then indices. `logits` are [N, parts, most choices]."""

    def __init__(
        self, loc: tf.Tensor, log_scale: tf.Tensor, logits: tf.Tensor, name: str = "Factored"
    ) -> None:
        self.loc, self.log_scale, self.logits = loc, log_scale, logits
        self._normal = DiagonalNormal(loc, log_scale)
        super().__init__(
            dtype=tf.float32,
            reparameterization_type=tfp.distributions.NOT_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=True,
            parameters={"loc": loc, "log_scale": log_scale, "logits": logits, "name": name},
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> dict[str, Any]:
        table = tfp.util.ParameterProperties(event_ndims=2)
        return DiagonalNormal._parameter_properties(dtype) | {"logits": table}

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        numbers, indices = tf.split(value, [self.loc.shape[-1], self.logits.shape[-2]], -1)
        chosen = tf.one_hot(tf.cast(indices, tf.int32), self.logits.shape[-1])
        of_choices = tf.reduce_sum(chosen * tf.nn.log_softmax(self.logits), (-2, -1))
        return self._normal._log_prob(numbers) + of_choices

    def _sample_n(self, n: tf.Tensor, seed: Any = None) -> tf.Tensor:
        first, second = tfp.random.split_seed(seed)
        indices = tfp.distributions.Categorical(self.logits).sample([n], second)
        return tf.concat([self._normal._sample_n(n, first), tf.cast(indices, tf.float32)], -1)

    def _entropy(self) -> tf.Tensor:
        log_chances = tf.nn.log_softmax(self.logits)
        return self._normal._entropy() - tf.reduce_sum(tf.exp(log_chances) * log_chances, (-2, -1))

    def _mode(self) -> tf.Tensor:
        return tf.concat([self.loc, tf.cast(tf.argmax(self.logits, -1), tf.float32)], -1)

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape([self.loc.shape[-1] + self.logits.shape[-2]])


def _log_slope_of_tanh(raw: tf.Tensor) -> tf.Tensor:
    return 2 * tf.reduce_sum(math.log(2) - raw - tf.nn.softplus(-2 * raw), -1)
