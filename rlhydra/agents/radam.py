"""Rectified Adam (Liu et al. 2020), which Keras lacks."""

from typing import Any

import tensorflow as tf

_MIN_LENGTH = 5  # of the moving average, below which its variance is not trusted


class RAdam(tf.keras.optimizers.legacy.Adam):
    """As PyTorch has it. The first steps are plain momentum, so it needs no warm-up."""

    def _prepare_local(self, device: str, dtype: tf.DType, state: dict[Any, Any]) -> None:
        super()._prepare_local(device, dtype, state)
        local = state[device, dtype]
        # In float32 the length would be the small difference of two numbers near 2,000.
        steps, beta = (
            tf.cast(self.iterations + 1, tf.float64),
            tf.cast(local["beta_2_t"], tf.float64),
        )
        longest = 2 / (1 - beta) - 1
        length = longest - 2 * steps * beta**steps / (1 - beta**steps)
        share = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
        local["adaptive"] = length > _MIN_LENGTH
        local["adaptive_rate"] = local["lr"] * tf.cast(tf.sqrt(tf.maximum(share, 0)), dtype)
        local["plain_rate"] = local["lr_t"] / (1 - local["beta_1_power"])

    def _resource_apply_dense(
        self, grad: tf.Tensor, var: tf.Variable, apply_state: Any = None
    ) -> Any:
        local = apply_state[var.device, var.dtype.base_dtype]
        m, v = self.get_slot(var, "m"), self.get_slot(var, "v")
        mean = m.assign_add(local["one_minus_beta_1_t"] * (grad - m))
        square = v.assign_add(local["one_minus_beta_2_t"] * (tf.square(grad) - v))
        adaptive_rate = local["adaptive_rate"] / (tf.sqrt(square) + local["epsilon"])
        rate = tf.where(local["adaptive"], adaptive_rate, local["plain_rate"])
        return var.assign_sub(rate * mean, read_value=False)

    def _resource_apply_sparse(
        self, grad: tf.Tensor, var: tf.Variable, indices: tf.Tensor, apply_state: Any = None
    ) -> Any:
        whole = tf.scatter_nd(indices[:, None], grad, tf.shape(var, indices.dtype))
        return self._resource_apply_dense(whole, var, apply_state)
