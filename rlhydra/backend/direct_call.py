"""A traced function from arrays to arrays, without TensorFlow's checks at every call.

For a small network those take longer than the graph. This leans on the pinned version's internals.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core
from tensorflow.python.framework.ops import EagerTensor

from rlhydra.backend.kernels import RewrittenFunction

_HOST = "/job:localhost/replica:0/task:0/device:CPU:0"  # naming it spares an operation a tensor
# An operation may run on the caller's thread. A function always wakes one of the pool's, which
# then spins on someone's core.
_CALL = "StatefulPartitionedCall"


class DirectCall:
    """Inputs and results are flat lists. `structure` has the results as they were given."""

    def __init__(
        self,
        function: Callable[..., Any],
        specs: Iterable[tf.TensorSpec],
        xla: bool = False,
        bfloat16: bool = False,
    ) -> None:
        self.traced = traced = trace(function, specs, xla)
        self.structure = traced.structured_outputs
        self.rewritten = RewrittenFunction(traced, bfloat16)
        self._outputs, self._captured = len(traced.outputs), traced.captured_inputs
        self._context = context.context()
        self._operation, attributes = _CALL, self._context.function_call_options.as_attrs()
        if xla:
            self._operation = self.rewritten.name
        else:
            attributes["Tin"] = [tensor.dtype.as_datatype_enum for tensor in traced.inputs]
            attributes["Tout"] = [tensor.dtype.as_datatype_enum for tensor in traced.outputs]
            attributes["f"] = self.rewritten.name
        self._attributes = tuple(part for attribute in attributes.items() for part in attribute)

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        inputs = [EagerTensor(array, _HOST, None) for array in arrays] + self._captured
        try:
            outputs = pywrap_tfe.TFE_Py_Execute(
                self._context._handle, "", self._operation, inputs, self._attributes, self._outputs
            )
        except core._NotOkStatusException as error:
            raise core._status_to_exception(error) from None
        return [output.numpy() for output in outputs or ()]


def trace(function: Callable[..., Any], specs: Iterable[Any], xla: bool = False) -> Any:
    options = {"autograph": False, "jit_compile": xla or None}
    return tf.function(function, **options).get_concrete_function(*specs)
