"""Tools for tracing: what makes a graph smaller, quicker to trace, or fit to share the cores."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record
from tensorflow.python.ops.resource_variable_ops import default_variable_creator_v2

_MAX_CHUNKS, _MIN_ROWS = 8, 16
_SPLITTING = ContextVar("splitting", default=False)


@contextlib.contextmanager
def splitting_batches() -> Iterator[None]:
    """For what is traced meanwhile, unless a GPU runs it. Policies and exports stay whole."""
    token = _SPLITTING.set(not tf.config.get_visible_devices("GPU"))
    try:
        yield
    finally:
        _SPLITTING.reset(token)


def in_chunks(function: Callable[[tf.Tensor], tf.Tensor], rows: tf.Tensor) -> tf.Tensor:
    """`function(rows)`, for a function that treats each row by itself.

    An operation has one thread, so cores can share a batch only in chunks. Those depend on the
    batch alone, and so does the result.
    """
    size = rows.shape[0]
    chunks = _MAX_CHUNKS if size is None else min(_MAX_CHUNKS, size // _MIN_ROWS)
    if chunks < 2 or not _SPLITTING.get():
        return function(rows)
    size = tf.shape(rows)[0] if size is None else size
    edges = [size * chunk // chunks for chunk in range(chunks + 1)]
    spans = itertools.pairwise(edges)
    if rows.shape[0] is None:  # oneDNN gives an empty batch the wrong shape, so none is empty
        return tf.concat([function(rows[a : tf.maximum(b, a + 1)])[: b - a] for a, b in spans], 0)
    return tf.concat([function(rows[a:b]) for a, b in spans], 0)


def without_retracing() -> contextlib.AbstractContextManager[None]:
    """Hides an optimiser's new slots from `tf.function`, which would trace everything again."""

    def create(next_creator: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        plain = tf.executing_eagerly() and not tf.distribute.has_strategy()
        return default_variable_creator_v2(**options) if plain else next_creator(**options)

    return tf.variable_creator_scope(create)


def is_taped(tensors: Sequence[tf.Tensor]) -> bool:
    """Whether a gradient tape follows any of them."""
    return bool(record.should_record_backprop(tensors))


def inputs_in_use(traced: Any) -> set[int]:
    """The places of those flat inputs of a traced function on whose values a result depends."""
    reached, left = set(), [tensor.op for tensor in traced.outputs]
    while left:
        if (operation := left.pop()) not in reached and operation.type != "Shape":
            reached.add(operation)
            left += [tensor.op for tensor in operation.inputs]
    return {at for at, tensor in enumerate(traced.inputs) if tensor.op in reached}


def operations_in(traced: Any) -> set[str]:
    """The kinds of operation in a traced function, and in those that it calls."""
    graph = traced.graph.as_graph_def()
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    return {node.op for node in nodes}


def may_be_nonzero(weight: float | tf.Variable | None) -> bool:
    """Whether a term with this weight belongs in the graph."""
    return tf.is_tensor(weight) or bool(weight)


def is_always_one(share: float | tf.Variable) -> bool:
    """Whether the term that it leaves no weight can stay out of the graph."""
    return not tf.is_tensor(share) and share == 1


@contextlib.contextmanager
def refusing_eager_reads(variable: tf.Variable, error: Exception) -> Iterator[None]:
    """Meanwhile only a graph may read the variable. Anything else gets the error."""

    def guarded(read: Callable[[], tf.Tensor]) -> tf.Tensor:
        if tf.executing_eagerly():
            raise error
        return read()

    variable.value = functools.partial(guarded, variable.value)
    variable.read_value = functools.partial(guarded, variable.read_value)
    yield
    del variable.value, variable.read_value
