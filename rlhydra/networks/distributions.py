"""Action distributions."""

import math
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

_LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)
_INSIDE_ONE = 1 - 1e-6  # atanh(1) is infinite


class SquashedNormal(tfp.distributions.Distribution):
    """tanh of a diagonal Gaussian, in far fewer operations than a transformed distribution."""

    def __init__(self, loc: tf.Tensor, log_scale: tf.Tensor, name: str = "SquashedNormal") -> None:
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

    def draw(self, generator: tf.random.Generator) -> tuple[tf.Tensor, tf.Tensor]:
        """A reparameterised sample and its log-density, exact even where tanh saturates."""
        noise = generator.normal(tf.shape(self.loc))
        raw = self.loc + tf.exp(self.log_scale) * noise
        return tf.tanh(raw), self._log_density(raw, noise)

    def _log_density(self, raw: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        # log(1 - tanh(x)^2) = 2 (log 2 - x - softplus(-2x))
        squeeze = 2 * (raw + tf.nn.softplus(-2 * raw))
        terms = squeeze - 0.5 * tf.square(noise) - self.log_scale
        return tf.reduce_sum(terms, -1) - raw.shape[-1] * (_LOG_SQRT_TWO_PI + 2 * math.log(2))

    def _log_prob(self, action: tf.Tensor) -> tf.Tensor:
        raw = tf.atanh(tf.clip_by_value(action, -_INSIDE_ONE, _INSIDE_ONE))
        return self._log_density(raw, (raw - self.loc) * tf.exp(-self.log_scale))

    def _sample_n(self, n: tf.Tensor, seed: Any = None) -> tf.Tensor:
        shape = tf.concat([[n], tf.shape(self.loc)], 0)
        noise = tf.random.stateless_normal(shape, tfp.random.sanitize_seed(seed))
        return tf.tanh(self.loc + tf.exp(self.log_scale) * noise)

    def _mode(self) -> tf.Tensor:
        """The squashed mean, which is the greedy action by convention."""
        return tf.tanh(self.loc)

    def _event_shape(self) -> tf.TensorShape:
        return self.loc.shape[-1:]
