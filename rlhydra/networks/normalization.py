"""Running statistics, and layers that normalise by them."""

import tensorflow as tf

_CLIP = 10.0  # standard deviations
_TINY_VARIANCE = 1e-8
ENDLESS_WARMUP = 2**62  # makes `BatchRenormalization` plain batch normalisation


class Moments(tf.Module):
    """Mean and variance of all rows so far. float32 would stop counting at 16 million."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.count = tf.Variable(0, dtype=tf.float64, trainable=False)
        self.mean = tf.Variable(tf.zeros(shape, tf.float64), trainable=False)
        self.variance = tf.Variable(tf.ones(shape, tf.float64), trainable=False)

    def update(self, rows: tf.Tensor) -> None:
        mean, variance = tf.nn.moments(tf.cast(rows, tf.float64), 0)
        added = tf.cast(tf.shape(rows)[0], tf.float64)
        new, gap = added / (self.count + added), mean - self.mean
        self.variance.assign((1 - new) * self.variance + new * variance + new * (1 - new) * gap**2)
        self.mean.assign_add(new * gap)
        self.count.assign_add(added)

    def inverse_deviation(self) -> tf.Tensor:
        return tf.cast(tf.math.rsqrt(self.variance + _TINY_VARIANCE), tf.float32)

    def scale(self, values: tf.Tensor, least_divisor: tf.Tensor | None = None) -> tf.Tensor:
        factor = self.inverse_deviation()
        if least_divisor is not None:
            factor = tf.minimum(factor, 1 / least_divisor)
        return tf.clip_by_value(values * factor, -_CLIP, _CLIP)


class Normalizer(tf.keras.layers.Layer):
    """Standardises by statistics that change only on `adopt`, never while they are in use."""

    def build(self, shape: tf.TensorShape) -> None:
        self._mean = self.add_weight("mean", shape[-1:], initializer="zeros", trainable=False)
        self._factor = self.add_weight("factor", shape[-1:], initializer="ones", trainable=False)

    def adopt(self, moments: Moments) -> None:
        self._mean.assign(tf.cast(moments.mean, tf.float32))
        self._factor.assign(moments.inverse_deviation())

    def hand_to(self, moments: Moments, count: int) -> None:
        """The reverse of `adopt`, as if the statistics were of `count` rows."""
        moments.count.assign(count)
        moments.mean.assign(tf.cast(self._mean, tf.float64))
        variance = tf.cast(self._factor, tf.float64) ** -2 - _TINY_VARIANCE
        moments.variance.assign(tf.maximum(variance, 0))

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value((values - self._mean) * self._factor, -_CLIP, _CLIP)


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
