"""The state of a vector environment whose rows cannot be replayed one by one, as bytes."""

import contextlib
import enum
import inspect
import random
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from rlhydra.envs.portable.wire import decode, encode

_Path = tuple[Any, ...]  # a layer's number, and then names of attributes, keys and positions
_VALUES = (type(None), bool, int, float, str, bytes, np.number, np.bool_)
_CONTAINERS = (list, tuple, set, deque, dict)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_NO_STATE = (gymnasium.Space, gymnasium.envs.registration.EnvSpec, enum.Enum)


class SavedState:
    """A layer with `get_state()` and `set_state(state)` is asked. Of any other, it takes the
    attributes that are plain data or generators, also inside objects, if they have changed since
    the constructor. Read-only arrays count as constant.
    """

    def __init__(self, layers: Sequence[Any]) -> None:
        self._layers = layers
        self._at_first = {path: _encoded(value) for path, value in self._attributes()}

    def take(self) -> bytes:
        now = {path: _encoded(value) for path, value in self._attributes()}
        changed = {path: now[path] for path in now if now[path] != self._at_first.get(path)}
        asked = [(at, one.get_state()) for at, one in enumerate(self._layers) if _saves_itself(one)]
        return encode((changed, asked))

    def restore(self, state: bytes) -> None:
        changed, asked = decode(state)
        now = dict(self._attributes())
        holders = Counter(map(id, now.values()))
        for path, content in (self._at_first | changed).items():
            if path not in now or _encoded(now[path]) != content:
                old = now.get(path)
                self._put(
                    path,
                    old if holders[id(old)] == 1 or isinstance(old, _GENERATORS) else None,
                    *decode(content),
                )
        for at, own in asked:
            self._layers[at].set_state(own)

    def _put(self, path: _Path, old: Any, kind: str, value: Any) -> None:
        """Arrays and generators are filled in place, since something else may be a view of them."""
        if kind != "value":
            value = _generator(kind, value, old)
        elif isinstance(old, np.ndarray) and _form(old) == _form(value):
            old[...], value = value, old
        with contextlib.suppress(LookupError, TypeError):  # the trial before a run shows the loss
            owner = self._layers[path[0]]
            for name in path[1:-1]:
                owner = _parts(owner)[name]
            _parts(owner)[path[-1]] = value

    def _attributes(self) -> Iterator[tuple[_Path, Any]]:
        seen = set(map(id, self._layers))
        for at, layer in enumerate(self._layers):
            if not (_saves_itself(layer) or type(layer).__module__.startswith("rlhydra.")):
                yield from _found_in(layer, (at,), seen)


def _saves_itself(layer: Any) -> bool:
    return hasattr(type(layer), "get_state") and hasattr(type(layer), "set_state")


def _found_in(owner: Any, path: _Path, seen: set[int]) -> Iterator[tuple[_Path, Any]]:
    parts = _parts(owner)
    for name, value in list(parts.items() if isinstance(parts, dict) else enumerate(parts)):
        if _is_plain(value) or isinstance(value, _GENERATORS):
            yield (*path, name), value
        elif id(value) not in seen and _may_hold_state(value):
            seen.add(id(value))
            yield from _found_in(value, (*path, name), seen)


def _parts(owner: Any) -> Any:
    return owner if isinstance(owner, _CONTAINERS) else vars(owner)


def _is_plain(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.dtype.kind in "biufc" and value.flags.writeable
    if type(value) in _CONTAINERS:
        return all(map(_is_plain, [*value.items()] if type(value) is dict else value))
    return isinstance(value, _VALUES) and not isinstance(value, enum.Enum)


def _may_hold_state(value: Any) -> bool:
    is_code = inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)
    has_parts = isinstance(value, _CONTAINERS) or hasattr(value, "__dict__")
    is_service = type(value).__module__ in ("logging", "threading", "_io")
    return has_parts and not (is_code or is_service or isinstance(value, _NO_STATE))


def _form(value: Any) -> tuple[Any, Any]:
    return type(value), (getattr(value, "shape", None), getattr(value, "dtype", None))


def _encoded(value: Any) -> bytes:
    if isinstance(value, np.random.Generator):
        return encode(("Generator", value.bit_generator.state))
    if isinstance(value, np.random.RandomState):
        return encode(("RandomState", value.get_state()))
    if isinstance(value, random.Random):
        return encode(("Random", value.getstate()))
    return encode(("value", value))


def _generator(kind: str, state: Any, old: Any) -> Any:
    if kind == "Generator":
        if not isinstance(old, np.random.Generator):
            old = np.random.Generator(getattr(np.random, state["bit_generator"])())
        old.bit_generator.state = state
    elif kind == "RandomState":
        old = old if isinstance(old, np.random.RandomState) else np.random.RandomState()
        old.set_state(state)
    else:
        old = old if isinstance(old, random.Random) else random.Random()
        old.setstate(state)
    return old
