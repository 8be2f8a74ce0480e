"""Numbers that an agent logs from inside its graphs."""

from typing import Any

import tensorflow as tf

_MAX_NAMES = 1024


def metric_name(name: str) -> str:
    if "/" in name:
        return name
    return f"loss/{name.removesuffix('_loss')}" if name.endswith("_loss") else f"agent/{name}"


class LoggedNumbers:
    """Sums and counts in one variable, which unlike a result can be written inside a condition."""

    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        with tf.init_scope(), tf.device("CPU"):
            self._sums = tf.Variable(tf.zeros((_MAX_NAMES, 2), tf.float64), trainable=False)

    def add(self, name: str, value: Any, weights: tf.Tensor | None) -> None:
        """A value for each step counts only where the step has a weight, so not for padding."""
        row = self.names.setdefault(metric_name(name), len(self.names))
        if row >= _MAX_NAMES:
            raise ValueError(f"an agent may log {_MAX_NAMES} names, and {name!r} is one more")
        value = tf.stop_gradient(tf.cast(value, tf.float64))
        if weights is not None and value.shape.rank:
            real = tf.reshape(weights > 0, [-1])
            if value.shape[:1].is_compatible_with(real.shape):
                # Not by boolean_mask, whose shape XLA could not know.
                by_step = tf.reduce_mean(value, list(range(1, value.shape.rank)))
                count = tf.reduce_sum(tf.cast(real, tf.float64))
                value = tf.reduce_sum(tf.where(real, by_step, 0)) / count
        self._sums.scatter_add(tf.IndexedSlices(tf.stack([tf.reduce_mean(value), 1])[None], [row]))

    def take(self) -> dict[str, tuple[float, float]]:
        """Each name's sum and count since the last time."""
        if not self.names:
            return {}
        sums = self._sums.numpy().tolist()
        self._sums.assign(tf.zeros_like(self._sums))
        return {name: (sums[at][0], sums[at][1]) for name, at in self.names.items() if sums[at][1]}
