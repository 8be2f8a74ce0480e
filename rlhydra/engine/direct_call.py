"""A traced function from arrays to arrays, without TensorFlow's checks at every call.

For a small network those take longer than the graph. This leans on the pinned version's internals.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core
from tensorflow.python.framework.ops import EagerTensor

_HOST = "/job:localhost/replica:0/task:0/device:CPU:0"  # naming it spares an operation a tensor


class DirectCall:
    def __init__(
        self, function: Callable[..., list[tf.Tensor]], specs: Sequence[tf.TensorSpec]
    ) -> None:
        self._traced = tf.function(function, autograph=False).get_concrete_function(*specs)
        self._name, self._outputs = self._traced.name, len(self._traced.outputs)
        self._captured = self._traced.captured_inputs
        self._context = context.context()
        options = self._context.function_call_options.as_attrs()
        branches = self._traced.graph.as_graph_def().library.function  # it would hang in those
        if not branches and not tf.config.get_visible_devices("GPU"):
            # On the caller's thread: a pool's thread spins after each call, on someone's core.
            options["executor_type"] = "SINGLE_THREADED_EXECUTOR"
        self._attributes = tuple(part for option in options.items() for part in option)

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        inputs = [EagerTensor(array, _HOST, None) for array in arrays] + self._captured
        try:
            outputs = pywrap_tfe.TFE_Py_Execute(
                self._context._handle, "", self._name, inputs, self._attributes, self._outputs
            )
        except core._NotOkStatusException as error:
            raise core._status_to_exception(error) from None
        return [output.numpy() for output in outputs or ()]
