"""Turns the Python objects that `rlhydra.run` is given into overrides.

One that a module holds is named by its path. Any other is put into `__main__` under a name made
from its code and values, so that a run directory does not take a changed one for the same.
"""

import contextlib
import functools
import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlhydra.config.composition import key_of
from rlhydra.engine.callbacks import Callback
from rlhydra.errors import ConfigError
from rlhydra.system.mappings import flatten

CURE = "Put it into a file (in a notebook, with %%writefile) and import it from there"
_TARGETS = {
    "env": "env",
    "agent": "agent",
    "encoder": "network.encoder",
    "torso": "network.torso",
}
_DEPTH = 8  # to which an object's values and the functions that it calls are followed


def with_objects(
    overrides: Sequence[str], callbacks: Mapping[str, Any] | None, **makers: Any
) -> list[str]:
    targets = {_TARGETS[role]: maker for role, maker in makers.items() if maker is not None}
    if not isinstance(callbacks or {}, Mapping):
        raise ConfigError('callbacks: takes them by name, such as {"resets": Resets()}')
    for name, callback in (callbacks or {}).items():
        is_made = isinstance(callback, Callback)
        targets[f"callbacks.{name}"] = _factory_for(callback) if is_made else callback
    texts, keys = list(overrides), set(map(key_of, overrides))
    if "env" in targets:
        texts = ["env=gym"] * ("env" not in keys) + [*texts, "env.id=null"]
    for key, maker in targets.items():
        if not callable(maker) or hasattr(type(maker), "get_weights"):
            raise ConfigError(
                f"{key}: needs a class or a function that makes it, not this {type(maker).__name__}"
            )
        if typed := keys & {f"{key}._target_", *["env.id"] * (key == "env")}:
            raise ConfigError(f"{min(typed)}: is given as an object too")
        texts.append(f"++{key}._target_={path_of(maker, key)}")
    return texts


def unimportable_keys(values: Mapping[str, Any]) -> list[str]:
    """The keys of a config whose objects no other process could find."""
    return [key for key, value in flatten(values).items() if "__main__." in str(value)]


def path_of(maker: Any, key: str) -> str:
    path = f"{getattr(maker, '__module__', '')}.{getattr(maker, '__qualname__', '')}"
    with contextlib.suppress(ImportError, AttributeError, ValueError):
        if not path.startswith("__main__.") and pkgutil.resolve_name(path) is maker:
            return path
    digest = hashlib.sha256(repr(list(_fingerprint(maker, _DEPTH))).encode()).hexdigest()[:8]
    name = getattr(maker, "__name__", "")
    name = f"{name if name.isidentifier() else key.rpartition('.')[2]}_{digest}"
    setattr(sys.modules["__main__"], name, maker)
    return f"__main__.{name}"


def _factory_for(callback: Callback) -> Any:
    """The caller keeps the object, to look at afterwards. Its class alone identifies it."""

    def make() -> Callback:
        vars(callback).pop("state", None)  # of an earlier run
        return callback

    make.__name__ = type(callback).__name__
    make.stands_for = type(callback)  # type: ignore[attr-defined]
    return make


def _fingerprint(value: Any, depth: int) -> Iterator[Any]:
    """What tells it from another, and is the same in the next session."""
    value = getattr(value, "stands_for", value)
    if isinstance(value, bool | int | float | str | bytes | None | np.number):
        yield value
    elif isinstance(value, np.ndarray):
        yield hashlib.sha256(value.tobytes()).hexdigest()
    elif depth and isinstance(value, list | tuple | dict):
        for inner in value.items() if isinstance(value, dict) else value:
            yield from _fingerprint(inner, depth - (not isinstance(value, tuple)))
    elif inspect.iscode(value):
        yield value.co_code, value.co_names
        yield from _fingerprint(value.co_consts, depth + 1)
    elif depth:
        yield getattr(value, "__qualname__", type(value).__qualname__)
        for part in _parts(value):
            yield from _fingerprint(part, depth - 1)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    is_defined = inspect.isfunction(value) or inspect.isclass(value)
    if is_defined and value.__module__ != "__main__" and "<" not in value.__qualname__:
        return [value.__module__]
    if inspect.isfunction(value):
        used = inspect.getclosurevars(value)
        outer = {k: v for k, v in {**used.globals, **used.nonlocals}.items() if k != "__class__"}
        return [value.__code__, value.__defaults__, value.__kwdefaults__, outer]
    if inspect.isclass(value):
        own = {k: v for k, v in vars(value).items() if inspect.isfunction(v) or k[0] != "_"}
        return [value.__bases__, own]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    return [] if inspect.ismodule(value) else [type(value)]
