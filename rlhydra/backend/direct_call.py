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
# An operation may run on the caller's thread. A function always wakes one of the pool's, which
# then spins on someone's core.
_CALL = "StatefulPartitionedCall"


class DirectCall:
    def __init__(
        self, function: Callable[..., list[tf.Tensor]], specs: Sequence[tf.TensorSpec]
    ) -> None:
        self._traced = tf.function(function, autograph=False).get_concrete_function(*specs)
        self._outputs = len(self._traced.outputs)
        self._captured = self._traced.captured_inputs
        self._context = context.context()
        attributes = {
            "Tin": [tensor.dtype.as_datatype_enum for tensor in self._traced.inputs],
            "Tout": [tensor.dtype.as_datatype_enum for tensor in self._traced.outputs],
            "f": self._traced.name,
        }
        self._attributes = tuple(part for attribute in attributes.items() for part in attribute)

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        inputs = [EagerTensor(array, _HOST, None) for array in arrays] + self._captured
        try:
            outputs = pywrap_tfe.TFE_Py_Execute(
                self._context._handle, "", _CALL, inputs, self._attributes, self._outputs
            )
        except core._NotOkStatusException as error:
            raise core._status_to_exception(error) from None
        return [output.numpy() for output in outputs or ()]
