"""Takes whatever a `_target_` gave as an `Agent`, and refuses hooks that would never be called."""

import difflib
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from tf_agents.agents import TFAgent

from rlhydra.agents.base import Agent
from rlhydra.errors import ConfigError

_LIBRARIES = ("rlhydra.agents.", "tf_agents.", "tensorflow.", "builtins")
_STOCK_HOOKS = ("preprocess_sequence", "_preprocess_sequence", "_train", "_loss", "_initialize")
_VALUES = ("test_policies", "fresh_batches", "pretraining_updates")


def as_agent(built: Any, target: str) -> Agent:
    """A plain `TFAgent` keeps its own methods and attribute names, and gains `Agent`'s defaults."""
    if not isinstance(built, TFAgent):
        raise ConfigError(f"agent._target_: {target} gave a {type(built).__name__}, not an Agent")
    if not isinstance(built, Agent):
        kind = type(built)
        bases = (Agent,) if kind is TFAgent else (kind, Agent)
        built.__class__ = type(kind.__name__, bases, {"__module__": __name__})
    _check_hooks(built)
    return built


def _check_hooks(agent: Agent) -> None:
    classes = type(agent).__mro__
    users = [kind for kind in classes if not kind.__module__.startswith(_LIBRARIES)]
    ours = [kind for kind in classes if kind.__module__.startswith("rlhydra.agents.")]
    hooks = {name for kind in ours for name in _methods(kind) if name[0] != "_"} | set(_STOCK_HOOKS)
    used = {name for kind in users for code in _codes(kind) for name in code.co_names}
    stock = {
        name
        for kind in classes[: classes.index(TFAgent)]
        if kind.__module__.startswith("tf_agents.") and type(agent)._train is Agent._train
        for name in _methods(kind)
        if name.endswith("loss")
    }
    for kind in users:
        for name in sorted(_methods(kind) - hooks - used):
            close = difflib.get_close_matches(name, hooks, 1, cutoff=0.8)
            if name in stock or (
                close and not any(name in vars(k) for k in classes if k not in users)
            ):
                advice = f"did you mean {close[0]}?" if close else "see the hooks in docs/agents.md"
                raise ConfigError(f"{kind.__name__}.{name} would never be called; {advice}")
    for name in {*vars(agent), *(name for kind in users for name in vars(kind))} - set(_VALUES):
        close = difflib.get_close_matches(name, _VALUES, 1, cutoff=0.85)
        if users and close and name[0] != "_" and not getattr(agent, close[0]):
            raise ConfigError(f"{users[0].__name__}.{name} has no effect; did you mean {close[0]}?")


def _methods(kind: type) -> set[str]:
    return {name for name, value in vars(kind).items() if inspect.isfunction(value)}


def _codes(kind: type) -> Iterator[CodeType]:
    """Of a class's methods and properties, and of the functions inside them."""
    functions = (inspect.unwrap(getattr(value, "fget", value)) for value in vars(kind).values())
    left = [function.__code__ for function in functions if inspect.isfunction(function)]
    while left:
        yield (code := left.pop())
        left += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
