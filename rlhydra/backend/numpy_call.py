"""Runs the graph of a small policy in NumPy, where an operation takes a microsecond or so.

Whatever follows from the weights alone is worked out by TensorFlow, once for each set of weights.
"""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import tensorflow as tf
from threadpoolctl import ThreadpoolController

from rlhydra.backend.direct_call import DirectCall

_SAME = ("Identity", "StopGradient")
_PLAIN: dict[str, Callable[..., Any]] = {
    "AddV2": np.add,
    "Equal": np.equal,
    "Exp": np.exp,
    "Greater": np.greater,
    "Log": np.log,
    "LogicalNot": np.logical_not,
    "LogicalOr": np.logical_or,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "NotEqual": np.not_equal,
    "RealDiv": np.divide,
    "Relu": np.maximum,  # and zero
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "SelectV2": np.where,
    "Square": np.square,
    "SquaredDifference": lambda x, y: np.square(x - y),
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "Transpose": np.transpose,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "Any": np.logical_or.reduce,
    "Mean": np.mean,
    "Sum": np.add.reduce,
}
_NEUTRAL = {"Mul": 1, "AddV2": 0}
_RANDOM = ("StatelessRandomNormalV2", "StatelessMultinomial")
_SMALL_ROWS, _SMALL_WEIGHTS = 16, 8192  # OpenBLAS gives such a product one thread by itself


class UnsupportedError(Exception):
    """The graph has something that only TensorFlow can run."""


class NumpyCall:
    """`function` takes a stateless seed last. A call takes a NumPy generator in its place."""

    def __init__(
        self, function: Callable[..., list[tf.Tensor]], specs: Sequence[tf.TensorSpec]
    ) -> None:
        unconverted = tf.autograph.experimental.do_not_convert(function)
        wrapped = tf.compat.v1.wrap_function(unconverted, specs)
        *inputs, seed = wrapped.inputs[: len(specs)]
        operations = _needed(wrapped)
        # One value for each input, the generator, and then constants and results as they come.
        self._places = {tensor.ref(): at for at, tensor in enumerate([*inputs, seed])}
        self._values: list[Any] = [None] * len(specs)
        self._fixed: dict[int, tuple[tf.Tensor, tuple[int, ...] | None]] = {}
        self._steps: list[tuple[Callable[..., Any], Callable[..., Any], int, bool]] = []
        self._seeded, self._wanted = {seed.ref()}, {x.ref() for x in wrapped.outputs}
        for operation in operations:
            self._add(operation, generator=len(inputs))
        self._results = [self._place(tensor) for tensor in wrapped.outputs]
        self._work_out = DirectCall(wrapped.prune([], [x for x, _ in self._fixed.values()]), [])
        self._blas = _threaded_blas() if any(map(_is_large_product, operations)) else []
        self._stale = True

    def weights_changed(self) -> None:
        self._stale = True

    def __call__(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        values = self._values
        if self._stale:
            self._refresh()
        values[: len(arguments)] = arguments
        # As np.errstate(all="ignore"), which takes five times as long. The caller sees any NaN.
        handling = np.geterrobj()
        np.seterrobj([handling[0], 0, None])
        for library, _ in self._blas:  # the number of threads could change a product's rounding
            library.set_num_threads(1)
        try:
            for function, operands, at, several in self._steps:
                values[at] = function(*operands(values)) if several else function(operands(values))
        finally:
            np.seterrobj(handling)
            for library, threads in self._blas:
                library.set_num_threads(threads)
        return [values[at].copy() for at in self._results]

    def _refresh(self) -> None:
        for (at, (_, shape)), value in zip(self._fixed.items(), self._work_out([]), strict=True):
            self._values[at] = np.full(shape or value.shape, value)
        self._stale = False

    def _add(self, operation: tf.Operation, generator: int) -> None:
        operands = list(operation.inputs)
        seeded = [x.ref() in self._seeded for x in operands]
        varying = [x.ref() in self._places for x in operands]
        if any(seeded) and operation.type in _RANDOM:
            if any(step[0] in (_normal, _choice) for step in self._steps):
                raise UnsupportedError("two draws, which may share their seed")
            function = _normal if operation.type == _RANDOM[0] else _choice
            if not _is_one_float32_draw(operation):
                raise UnsupportedError(operation.type)
            self._step(function, [generator, self._place(operands[0])], operation.outputs[0])
        elif any(seeded):
            self._seeded.update(tensor.ref() for tensor in operation.outputs)
        elif any(varying) and _changes_nothing(operation):
            self._places[operation.outputs[0].ref()] = self._place(operands[0])
        elif any(varying):
            for output in operation.outputs:
                if output.consumers() or output.ref() in self._wanted:
                    function = _translated(operation, output)
                    # NumPy is twice as quick with operands of one shape.
                    shape = tuple(output.shape) if getattr(function, "nin", 0) == 2 else None
                    places = [self._place(operand, shape) for operand in operands]
                    if operation.type == "Relu":
                        places.append(self._place(_zero_like(output), shape))
                    self._step(function, places, output)

    def _step(self, function: Callable[..., Any], places: list[int], result: tf.Tensor) -> None:
        self._places[result.ref()] = at = len(self._values)
        self._values.append(None)
        if isinstance(function, np.ufunc) or function is np.dot:  # which can fill an array of ours
            self._values[at] = np.empty(result.shape, result.dtype.as_numpy_dtype)
            places = [*places, at]
        self._steps.append((function, itemgetter(*places), at, len(places) > 1))

    def _place(self, tensor: tf.Tensor, shape: tuple[int, ...] | None = None) -> int:
        if tensor.ref() in self._seeded or tensor.dtype in (tf.resource, tf.variant, tf.string):
            raise UnsupportedError(f"the use of {tensor.name}")
        if (at := self._places.get(tensor.ref())) is None:
            self._fixed[at := len(self._values)] = tensor, shape
            self._values.append(None)
        return at


@functools.cache
def _threaded_blas() -> list[tuple[Any, int]]:
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [(library, library.num_threads) for library in libraries if library.num_threads > 1]


def _is_large_product(operation: tf.Operation) -> bool:
    if operation.type != "MatMul":
        return False
    rows, weights = operation.inputs[0].shape[0], operation.inputs[1].shape.num_elements()
    return bool(not (rows and weights) or rows > _SMALL_ROWS or weights > _SMALL_WEIGHTS)


def _zero_like(tensor: tf.Tensor) -> tf.Tensor:
    with tensor.graph.as_default():
        return tf.zeros((), tensor.dtype)


def _needed(wrapped: Any) -> list[tf.Operation]:
    """The operations that the results follow from, in the order in which they were traced."""
    operations = wrapped.graph.get_operations()
    for operation in operations:
        if operation.op_def.is_stateful and operation.type != "ReadVariableOp":
            raise UnsupportedError(operation.type)
    needed = {tensor.op for tensor in wrapped.outputs}
    for operation in reversed(operations):
        if operation in needed:
            needed.update(tensor.op for tensor in operation.inputs)
    return [operation for operation in operations if operation in needed]


def _changes_nothing(operation: tf.Operation) -> bool:
    before, after = operation.inputs[0].shape, operation.outputs[0].shape
    if operation.type in _NEUTRAL and before == after:  # as after a draw: times 1, plus 0
        other = tf.get_static_value(operation.inputs[1])
        return other is not None and bool(np.all(other == _NEUTRAL[operation.type]))
    reshapes = operation.type in ("Reshape", "BroadcastTo")
    return operation.type in _SAME or (reshapes and after.is_fully_defined() and before == after)


def _translated(operation: tf.Operation, output: tf.Tensor) -> Callable[..., Any]:
    """A function from the operation's inputs to this one of its outputs."""
    kind, option, dtype = operation.type, operation.get_attr, output.dtype.as_numpy_dtype
    shape, index = output.shape, output.value_index
    if not shape.is_fully_defined():
        raise UnsupportedError(f"{kind} of unknown shape")
    shape = tuple(shape)
    match kind:
        case _ if kind in _PLAIN:
            return _PLAIN[kind]
        case "MatMul" if not (option("transpose_a") or option("transpose_b")):
            return np.dot
        case "BiasAdd" if option("data_format") == b"NHWC":
            return np.add
        case "Reshape":
            return lambda x, _: x.reshape(shape)
        case "BroadcastTo":
            return lambda x, _: np.broadcast_to(x, shape)
        case "Cast":
            return lambda x: x.astype(dtype)
        case "ConcatV2":
            return lambda *parts: np.concatenate(parts[:-1], parts[-1])
        case "Split" | "SplitV" if _splits_last_axis(operation):
            start = sum(earlier.shape[-1] for earlier in operation.outputs[:index])
            whole = 1 if kind == "Split" else 0
            return lambda *inputs: inputs[whole][..., start : start + shape[-1]]
        case "GatherV2" if not option("batch_dims"):
            return np.take
        case "Sum" | "Mean" | "Any":
            reduce, keep = _REDUCTIONS[kind], option("keep_dims")
            return lambda x, axes: reduce(x, tuple(axes.flat), dtype, keepdims=keep)
        case "ArgMax":
            return lambda x, axis: x.argmax(axis).astype(dtype)
        case "OneHot" if option("axis") == -1:
            return lambda x, depth, on, off: np.where(x[..., None] == np.arange(depth), on, off)
        case "SparseSoftmaxCrossEntropyWithLogits" if index == 0:
            return _cross_entropy
    raise UnsupportedError(kind)


def _splits_last_axis(operation: tf.Operation) -> bool:
    axis = operation.inputs[0 if operation.type == "Split" else 2]
    return tf.get_static_value(axis) in (-1, operation.outputs[0].shape.rank - 1)


def _is_one_float32_draw(operation: tf.Operation) -> bool:
    result = operation.outputs[0]
    if operation.type == "StatelessMultinomial":
        return bool(result.dtype == tf.int32 and result.shape[1] == 1)
    return bool(result.dtype == tf.float32)


def _normal(rng: np.random.Generator, shape: np.ndarray) -> np.ndarray:
    return rng.standard_normal(shape.tolist(), np.float32)


def _choice(rng: np.random.Generator, logits: np.ndarray) -> np.ndarray:
    """[N, 1] indices, by Gumbel's trick."""
    return (logits + rng.gumbel(size=logits.shape)).argmax(1).astype(np.int32)[:, None]


def _cross_entropy(logits: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    shifted = logits - np.maximum.reduce(np.asfortranarray(logits), 1)[:, None]  # twice as quick
    return np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(chosen)), chosen]
