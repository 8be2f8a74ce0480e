"""Each optimiser's gradient norm, and which of them was the first to meet a NaN."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.agents.updating import DESCENDED
from rlhydra.engine.model import Sums
from rlhydra.errors import DivergedError


class GradientWatch:
    """Sees every `apply_gradients`, whoever calls it, before any clipping. It changes nothing.

    Each optimiser has three sums: of its norms, of its steps and of its losses.
    """

    def __init__(self, optimizers: Mapping[str, Any]) -> None:
        self._sums: dict[str, tf.Variable] = {}  # in the order in which an update uses them
        self._blanks = {name: _blank() for name in optimizers}
        for name, optimizer in optimizers.items():
            optimizer.apply_gradients = functools.partial(
                self._apply, name, optimizer.apply_gradients
            )

    def clear(self) -> None:
        for sums in self._sums.values():
            sums.assign(tf.zeros(3), read_value=False)

    def read(self) -> list[tf.Tensor]:
        return [sums.read_value() for sums in self._sums.values()]

    def norms(self, read: np.ndarray) -> Sums:
        rows = zip(self._sums, read.reshape(-1, 3).tolist(), strict=False)
        return {
            f"gradient_norm/{name}": (total, steps) for name, (total, steps, _) in rows if steps
        }

    def first_fault(self, read: np.ndarray) -> tuple[str, bool] | None:
        """That optimiser's name, and whether its loss was finite. The later ones inherit a NaN."""
        for name, (norm, _, loss) in zip(self._sums, read.reshape(-1, 3), strict=False):
            if not (math.isfinite(norm) and math.isfinite(loss)):
                return name, math.isfinite(loss)
        return None

    def _apply(
        self,
        name: str,
        apply: Callable[..., Any],
        grads_and_vars: Iterable[Any],
        *more: Any,
        **keys: Any,
    ) -> Any:
        pairs = list(grads_and_vars)
        if gradients := [gradient for gradient, _ in pairs if gradient is not None]:
            sums, loss = self._sums.setdefault(name, self._blanks[name]), DESCENDED.get()
            loss = 0.0 if loss is None else tf.cast(loss, tf.float32)
            sums.assign_add(tf.stack([_norm(gradients), 1, loss]), read_value=False)
            # In plain Python it can stop while the weights and the update's variables are whole.
            if tf.executing_eagerly() and not np.isfinite(sums.numpy()).all():
                raise DivergedError(f"the gradient or the loss of {name} turned NaN or infinite")
        return apply(pairs, *more, **keys)


def _blank() -> tf.Variable:
    with tf.device("CPU"):
        return tf.Variable(tf.zeros(3), trainable=False)


def _norm(gradients: list[Any]) -> tf.Tensor:
    if tf.distribute.get_strategy().num_replicas_in_sync > 1:
        whole = list(map(tf.convert_to_tensor, gradients))
        gradients = tf.distribute.get_replica_context().all_reduce("SUM", whole)
    return tf.linalg.global_norm([tf.cast(gradient, tf.float32) for gradient in gradients])
