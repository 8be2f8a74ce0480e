"""Adam and its like, for checkpoints and schedules. This leans on the internals of Keras 2.15."""

import math
from typing import Any

import tensorflow as tf

_MIN_LENGTH = 5  # of the moving average, below which its variance is not trusted


def adam(learning_rate: float, kind: type = tf.keras.optimizers.legacy.Adam, **options: Any) -> Any:
    """Keras' Adam, ready for a checkpoint. `options` are those of its constructor."""
    # The legacy Adam is one fused operation per variable; the newer one is slower.
    limits = {name: options.pop(name) for name in list(options) if "clip" in name}
    optimizer = kind(learning_rate, **options)
    for name, limit in limits.items():  # the constructor would read a scheduled one
        setattr(optimizer, name, limit)
    optimizer._create_all_weights([])  # if made while tracing, the update is traced twice
    return optimizer


def decay(
    optimizer: Any, initial_rate: float | None, progress: int, budget: int, cosine: bool = False
) -> None:
    """Lowers the learning rate to 0 at the budget, unless it is None or scheduled."""
    if initial_rate is not None and not tf.is_tensor(initial_rate):
        left = max(0, 1 - progress / budget)
        optimizer.learning_rate = initial_rate * (
            math.sin(left * math.pi / 2) ** 2 if cosine else left
        )


class RAdam(tf.keras.optimizers.legacy.Adam):
    """Rectified Adam (Liu et al. 2020), as PyTorch has it. Its first steps are plain momentum."""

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
