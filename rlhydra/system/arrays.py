"""Structs of arrays and plain values as bytes, for messages and checkpoints. Never pickles."""

import math
from typing import Any

import msgspec
import numpy as np

_ARRAY = 1  # MessagePack extension code


def to_bytes(value: Any) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_pack_array)


def from_bytes(data: bytes | memoryview, schema: Any) -> Any:
    return msgspec.msgpack.decode(data, type=schema, ext_hook=_unpack_array)


def _pack_array(array: Any) -> msgspec.msgpack.Ext:
    if not isinstance(array, np.ndarray | np.generic) or array.dtype.hasobject:
        raise TypeError(f"only numeric arrays can be stored, not {array!r}")
    content = (array.dtype.str, array.shape, np.ravel(array).view(np.uint8).data)
    return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode(content))


def _unpack_array(code: int, data: memoryview) -> np.ndarray:
    dtype, shape, content = msgspec.msgpack.decode(data, type=tuple[str, list[int], memoryview])
    return np.frombuffer(content, dtype).reshape(shape).copy()


def all_finite(array: np.ndarray) -> bool:
    """Quicker for small arrays: a sum of squares is finite only if every number is."""
    return math.isfinite(np.vdot(array, array)) or bool(np.isfinite(array).all())
