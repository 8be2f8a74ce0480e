"""Finds a method of the user's that looks like a hook, but that nothing would ever call."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterator
from types import CodeType

_LIBRARIES = ("rlhydra.", "tf_agents.", "tensorflow.", "builtins")


def users_classes(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if not base.__module__.startswith(_LIBRARIES)]


def methods(kind: type) -> set[str]:
    """Its own, without those that it inherits."""
    return {name for name, value in vars(kind).items() if inspect.isfunction(value)}


def misspelt_hook(kind: type, hooks: Collection[str], suspect: Callable[[str], bool]) -> str | None:
    """A sentence on a method that the class itself never names, and that is no hook.

    It must be spelt nearly as a hook is, or be one that `suspect` singles out.
    """
    users = users_classes(kind)
    inherited = {name for base in kind.__mro__ if base not in users for name in vars(base)}
    named = {name for base in users for code in _codes(base) for name in code.co_names}
    for base in users:
        for name in sorted(methods(base) - set(hooks) - named):
            close = difflib.get_close_matches(name, hooks, 1, cutoff=0.8)
            if suspect(name) or (close and name not in inherited):
                listed = ", ".join(sorted(hook for hook in hooks if hook[0] != "_"))
                advice = f"did you mean {close[0]}?" if close else f"the hooks are {listed}"
                return f"{base.__name__}.{name} would never be called; {advice}"
    return None


def _codes(kind: type) -> Iterator[CodeType]:
    """Of a class's methods and properties, and of the functions inside them."""
    functions = (inspect.unwrap(getattr(value, "fget", value)) for value in vars(kind).values())
    left = [function.__code__ for function in functions if inspect.isfunction(function)]
    while left:
        yield (code := left.pop())
        left += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
