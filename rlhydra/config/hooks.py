"""Finds a method of the user's that looks like a hook, but that nothing would ever call."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterator
from types import CodeType
from typing import Any

_LIBRARIES = ("rlhydra.", "tf_agents.", "tensorflow.", "builtins")


def users_classes(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if not base.__module__.startswith(_LIBRARIES)]


def methods(kind: type) -> set[str]:
    """Its own, without those that it inherits."""
    return {name for name, value in vars(kind).items() if inspect.isfunction(value)}


def called_by_name(kind: type) -> set[str]:
    """The names that the user's classes mention. A method's own name counts only outside it."""
    return {
        mentioned
        for base in users_classes(kind)
        for name, value in vars(base).items()
        for code in _codes(value)
        for mentioned in code.co_names
        if mentioned != name
    }


def misspelt_hook(
    kind: type, known: Collection[str], suspect: Callable[[str], bool], hooks: Collection[str] = ()
) -> str | None:
    """A sentence on a method that the class itself never names, and that is not `known`.

    It must be spelt nearly as one of its `hooks` is, or be one that `suspect` singles out.
    """
    users, hooks = users_classes(kind), hooks or known
    inherited = {name for base in kind.__mro__ if base not in users for name in vars(base)}
    for base in users:
        for name in sorted(methods(base) - set(known) - called_by_name(kind)):
            close = difflib.get_close_matches(name, hooks, 1, cutoff=0.8)
            if suspect(name) or (close and name not in inherited):
                listed = ", ".join(sorted(hook for hook in hooks if hook[0] != "_"))
                advice = f"did you mean {close[0]}?" if close else f"the hooks are {listed}"
                return f"{base.__name__}.{name} would never be called; {advice}"
    return None


def _codes(member: Any) -> Iterator[CodeType]:
    """Of a method or a property, and of the functions inside it."""
    function = inspect.unwrap(getattr(member, "fget", member))
    left = [function.__code__] if inspect.isfunction(function) else []
    while left:
        yield (code := left.pop())
        left += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
