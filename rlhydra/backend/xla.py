"""Makes a loop of updates fit for XLA, and works round what TensorFlow 2.15's does slowly."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import get_eager_safe_handle_data

from rlhydra.backend.tracing import operations_in

_TRACING = ContextVar("tracing for XLA", default=False)
# XLA drops the first, and ignores the seeds of the others.
_CHANGED_BY_XLA = {
    *("Assert", "RandomUniform", "RandomUniformInt", "RandomStandardNormal"),
    *("TruncatedNormal", "RandomShuffle", "Multinomial"),
}


@contextlib.contextmanager
def tracing_for_xla() -> Iterator[None]:
    token = _TRACING.set(True)
    try:
        yield
    finally:
        _TRACING.reset(token)


def is_for_xla() -> bool:
    """Whether the code that is being traced will be compiled. Then no shape may follow values."""
    return _TRACING.get()


def changed_by_xla(traced: Any) -> list[str]:
    """Operations of a traced function that XLA accepts, but gives another meaning."""
    return sorted(operations_in(traced) & _CHANGED_BY_XLA)


@tf.custom_gradient
def times_column(rows: tf.Tensor, column: tf.Tensor) -> Any:
    """[N, K] times [K, 1]. XLA works one column out number by number, but has a routine for two."""

    def gradients(above: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        by_column = tf.matmul(tf.tile(tf.transpose(above), [2, 1]), rows)[0][:, None]
        return above * tf.transpose(column), by_column

    return tf.matmul(rows, tf.tile(column, [1, 2]))[:, :1], gradients


class LoopCarriedWeights:
    """The matrices among the variables that a function captures, as values for a loop to carry.

    XLA writes a variable in place, which makes LLVM fall back on code for one number at a time. If
    the loop reads a copy of another shape instead, Adam's step is vectorised.
    """

    def __init__(self, captured: Sequence[tf.Tensor]) -> None:
        self._handles = [tensor for tensor in captured if _is_matrix_variable(tensor)]

    def read(self) -> list[tf.Tensor]:
        read = tf.raw_ops.ReadVariableOp
        return [read(resource=handle, dtype=tf.float32)[None] for handle in self._handles]

    def write(self, values: Sequence[tf.Tensor]) -> None:
        for handle, value in zip(self._handles, values, strict=True):
            tf.raw_ops.AssignVariableOp(resource=handle, value=value[0])


def _is_matrix_variable(handle: tf.Tensor) -> bool:
    if handle.dtype != tf.resource:
        return False
    held = get_eager_safe_handle_data(handle).shape_and_type
    return len(held) == 1 and held[0].dtype == tf.float32 and len(held[0].shape.dim) == 2
