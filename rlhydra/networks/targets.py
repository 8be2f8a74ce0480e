"""Which networks are others' targets. `make_target` and `follow` say so; nothing else does."""

from typing import Any
from weakref import WeakKeyDictionary

# Not an attribute of the target, or TensorFlow would count the source's weights among its own.
_SOURCES: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def declare_target(target: Any, source: Any) -> None:
    """A network that is now and then set back to its own target stays the one that learns."""
    if source_of(source) is not target:
        _SOURCES.setdefault(target, source)


def source_of(network: Any) -> Any | None:
    """The network that this one is the target of."""
    return _SOURCES.get(network)
