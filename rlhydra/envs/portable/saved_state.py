"""The state of a vector environment whose rows cannot be replayed one by one, as bytes."""

import contextlib
import enum
import inspect
import logging
import random
import re
import types
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

import gymnasium
import numpy as np

from rlhydra.envs.portable.wire import decode, encode
from rlhydra.errors import EnvError

_Path = tuple[Any, ...]  # a layer's number, and then names of attributes, keys and positions
_VALUES = (type(None), bool, int, float, str, bytes, np.number, np.bool_)
_CONTAINERS = (list, tuple, set, deque, dict)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_OPAQUE = object()
_CONSTANT = (
    *(gymnasium.Space, gymnasium.envs.registration.EnvSpec, enum.Enum, logging.Logger, PurePath),
    *(type, types.ModuleType, np.dtype, np.ufunc, range, slice, frozenset, complex, re.Pattern),
)


class SavedState:
    """A layer with `get_state()` and `set_state(state)` is asked. Of any other, it takes the
    attributes that are plain data or generators, also inside objects, if they have changed since
    the constructor. Read-only arrays count as constant. What it cannot look into, it refuses.
    """

    def __init__(self, layers: Sequence[Any]) -> None:
        self._layers = layers
        self._at_first = self._encoded_attributes()

    def take(self) -> bytes:
        now = self._encoded_attributes()
        for layer, *names in (path for path in now if now[path] is None):
            name = type(self._layers[layer]).__name__
            raise EnvError(
                f"{name}.{'.'.join(map(str, names))} may hold state that a resume could not "
                f"restore. Give {name} get_state(), which returns all that changes as numbers and "
                "arrays, and set_state(state). If it allows neither, set env.replayable=false, "
                "and a resume begins new episodes."
            )
        changed = {path: now[path] for path in now if now[path] != self._at_first.get(path)}
        asked = [(at, one.get_state()) for at, one in enumerate(self._layers) if _saves_itself(one)]
        return encode((changed, self._at_first.keys() - now.keys(), asked))

    def restore(self, state: bytes) -> bool:
        """Returns whether the attributes are now as they were."""
        changed, gone, asked = decode(state)
        wanted = {path: x for path, x in (self._at_first | changed).items() if path not in gone}
        now = dict(self._attributes())
        holders = Counter(map(id, now.values()))
        for path, content in wanted.items():
            old = now.get(path)
            if path not in now or _encoded(old) != content:
                is_shared = holders[id(old)] > 1 and not isinstance(old, _GENERATORS)
                self._put(path, None if is_shared else old, *decode(content))
        for at, own in asked:
            self._layers[at].set_state(own)
        return self._encoded_attributes() == wanted

    def _put(self, path: _Path, old: Any, kind: str, value: Any) -> None:
        """Arrays and generators are filled in place, since something else may be a view of them."""
        if kind != "value":
            value = _generator(kind, value, old)
        elif isinstance(old, np.ndarray) and _form(old) == _form(value):
            old[...], value = value, old
        with contextlib.suppress(LookupError, TypeError):  # which the caller then finds
            owner = self._layers[path[0]]
            for name in path[1:-1]:
                owner = _parts(owner)[name]
            _parts(owner)[path[-1]] = value

    def _encoded_attributes(self) -> dict[_Path, bytes | None]:
        return {path: _encoded(value) for path, value in self._attributes()}

    def _attributes(self) -> Iterator[tuple[_Path, Any]]:
        seen = set(map(id, self._layers))
        for at, layer in enumerate(self._layers):
            package = type(layer).__module__.partition(".")[0]
            if not (_saves_itself(layer) or package == "rlhydra"):
                for path, value in _found_in(layer, (at,), seen):
                    # Gymnasium's wrappers hold functions, but keep their state in attributes.
                    is_wrapper = package == "gymnasium" and layer is not self._layers[-1]
                    if not (is_wrapper and value is _OPAQUE):
                        yield path, value


def _saves_itself(layer: Any) -> bool:
    return hasattr(type(layer), "get_state") and hasattr(type(layer), "set_state")


def _found_in(owner: Any, path: _Path, seen: set[int]) -> Iterator[tuple[_Path, Any]]:
    parts = _parts(owner)
    for name, value in list(parts.items() if isinstance(parts, dict) else enumerate(parts)):
        if _is_plain(value) or isinstance(value, _GENERATORS):
            yield (*path, name), value
        elif id(value) not in seen and not _is_constant(value, seen):
            seen.add(id(value))
            if _can_be_looked_into(value):
                yield from _found_in(value, (*path, name), seen)
            else:
                yield (*path, name), _OPAQUE


def _parts(owner: Any) -> Any:
    return owner if isinstance(owner, _CONTAINERS) else vars(owner)


def _is_plain(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.dtype.kind in "biufc" and value.flags.writeable
    if type(value) in _CONTAINERS:
        return all(map(_is_plain, [*value.items()] if type(value) is dict else value))
    return isinstance(value, _VALUES) and not isinstance(value, enum.Enum)


def _is_constant(value: Any, seen: set[int]) -> bool:
    if isinstance(value, np.ndarray):
        return not value.flags.writeable
    if inspect.isroutine(value):
        owner = getattr(value, "__self__", None)
        is_known = owner is None or id(owner) in seen or isinstance(owner, _CONSTANT)
        return is_known and (inspect.ismethod(value) or not getattr(value, "__closure__", None))
    return isinstance(value, _CONSTANT)


def _can_be_looked_into(value: Any) -> bool:
    """A container, or an object with no room for more than its attributes, as one from C has."""
    has_only_attributes = type(value).__basicsize__ <= SavedState.__basicsize__
    is_object = hasattr(value, "__dict__") and has_only_attributes
    return is_object or isinstance(value, (*_CONTAINERS, types.SimpleNamespace))


def _form(value: Any) -> tuple[Any, Any]:
    return type(value), (getattr(value, "shape", None), getattr(value, "dtype", None))


def _encoded(value: Any) -> bytes | None:
    if value is _OPAQUE:
        return None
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
