"""Under Python 3.11, TensorFlow 2.15 leaks some 40 bytes with every eager tensor.

`object.__new__` sets room aside for an instance's attributes, and the tensor's destructor, which
is older than that room, never frees it. See https://github.com/tensorflow/tensorflow/issues/62551.
"""

import ctypes

_NEW_SLOT_OFFSET = 312  # of tp_new in CPython 3.11's type objects, on x86-64


def plug_leak(tensor_type: type) -> None:
    """Has tensors made by CPython's plain constructor, which sets nothing aside."""
    # Not by assigning __new__: a signal handler could raise in it, where TensorFlow never checks.
    ours, inherited = (
        ctypes.c_void_p.from_address(id(kind) + _NEW_SLOT_OFFSET) for kind in (tensor_type, object)
    )
    if ours.value == inherited.value:
        ours.value = ctypes.cast(ctypes.pythonapi.PyType_GenericNew, ctypes.c_void_p).value
