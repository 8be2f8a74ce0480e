"""Plain data as bytes that any Python and any NumPy can read. Nothing in them is ever run.

Plain data is numbers, text, bytes, arrays, spaces, and the usual containers of those. It is written
as JSON, in which each list begins with a tag, followed by the arrays' bytes.
"""

import json
from collections import deque
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from rlhydra.envs.portable.infos import Mean

_AS_THEY_ARE = {type(None), bool, int, float, str}
_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_LONGEST_TEXT = 200  # of an object that is not plain


class Foreign:
    """Stands for an object that could not cross, and prints as that did."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def encode(value: Any) -> bytes:
    blobs: list[bytes] = []
    tree = json.dumps([_tagged(value, blobs), list(map(len, blobs))]).encode()
    return b"".join([tree, b"\n", *blobs])


def decode(data: bytes) -> Any:
    at, view = data.index(b"\n") + 1, memoryview(data)
    (tree, sizes), blobs = json.loads(data[:at]), []
    for size in sizes:
        blobs.append(view[at : (at := at + size)])
    return _untagged(tree, blobs)


def _tagged(value: Any, blobs: list[bytes]) -> Any:
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufc":
        blobs.append(value.tobytes())
        shape = value.shape if isinstance(value, np.ndarray) else None
        return ["array", len(blobs) - 1, value.dtype.str, shape]
    if isinstance(value, bytes):
        blobs.append(value)
        return ["bytes", len(blobs) - 1]
    if isinstance(value, Mean):
        return ["mean", float(value), value.steps]
    if isinstance(value, gymnasium.Space):
        return ["space", type(value).__name__, _tagged(_space_as_values(value), blobs)]
    if isinstance(value, Mapping):
        return ["dict", *(_tagged(part, blobs) for pair in value.items() for part in pair)]
    if isinstance(value, deque):
        return ["deque", value.maxlen, *(_tagged(item, blobs) for item in value)]
    for tag, kind in _CONTAINERS.items():
        if isinstance(value, kind):
            return [tag, *(_tagged(item, blobs) for item in value)]
    return _tagged(plain, blobs) if (plain := _converted(value)) is not None else _foreign(value)


def _converted(value: Any) -> Any:
    """Subclasses of the plain types, arrays of objects, and other libraries' arrays."""
    for kind in (int, float):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    return np.asarray(value) if hasattr(type(value), "__array__") else None


def _foreign(value: Any) -> list[str]:
    return ["foreign", repr(value)[:_LONGEST_TEXT]]


def _untagged(node: Any, blobs: list[memoryview]) -> Any:
    if type(node) is not list:
        return node
    tag, *rest = node
    if tag == "array":
        at, dtype, shape = rest
        values = np.frombuffer(blobs[at], dtype)
        return values[0] if shape is None else values.reshape(shape).copy()
    if tag == "bytes":
        return bytes(blobs[rest[0]])
    items = [_untagged(item, blobs) for item in rest]
    if tag in _CONTAINERS:
        return _CONTAINERS[tag](items)
    if tag == "dict":
        return dict(zip(items[::2], items[1::2]))
    if tag == "deque":
        return deque(items[1:], items[0])
    if tag == "mean":
        mean = Mean(items[0])
        mean.steps = items[1]
        return mean
    return _space_from(*items) if tag == "space" else Foreign(*items)


def _space_as_values(space: Any) -> tuple[Any, ...]:
    """Gymnasium's class that it derives from, and that one's arguments; or else its text."""
    kinds = gymnasium.spaces
    if isinstance(space, kinds.Box):
        return "Box", {"low": space.low, "high": space.high, "dtype": space.low.dtype.name}
    if isinstance(space, kinds.Discrete):
        return "Discrete", {"n": int(space.n), "start": int(space.start)}
    if isinstance(space, kinds.MultiDiscrete):
        start = getattr(space, "start", None)
        return "MultiDiscrete", {"nvec": space.nvec, "dtype": space.nvec.dtype.name, "start": start}
    if isinstance(space, kinds.MultiBinary):
        return "MultiBinary", {"n": space.n}
    if isinstance(space, kinds.Dict):
        return "Dict", {"spaces": list(space.spaces.items())}
    if isinstance(space, kinds.Tuple):
        return "Tuple", {"spaces": space.spaces}
    return None, repr(space)[:_LONGEST_TEXT]


def _space_from(name: str, values: tuple[Any, ...]) -> gymnasium.Space:
    base, arguments = values
    if base is None:  # so that it is refused under its own name
        return type(name, (gymnasium.Space,), {"__repr__": lambda _: arguments})()
    return getattr(gymnasium.spaces, base)(**arguments)
