"""Takes whatever a `_target_` gave as an `Agent`, and refuses hooks that would never be called."""

import difflib
from collections.abc import Sequence
from typing import Any

from tf_agents.agents import TFAgent

from rlhydra.agents.base import Agent
from rlhydra.config.hooks import methods, misspelt_hook, users_classes
from rlhydra.errors import ConfigError

_STOCK_HOOKS = {"preprocess_sequence", "_preprocess_sequence", "_train", "_update"}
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
    kind = type(agent)
    if not (users := users_classes(kind)):
        return

    def defined_in(package: str, bases: Sequence[type]) -> set[str]:
        return {name for b in bases if b.__module__.startswith(package) for name in methods(b)}

    hooks = {name for name in defined_in("rlhydra.", kind.__mro__) if name[0] != "_"}
    # The built-in agents derive from TF-Agents' own, whose losses they do not use.
    stock = defined_in("tf_agents.", kind.__mro__[: kind.__mro__.index(TFAgent)])
    unused = {name for name in stock if name.endswith("loss") and kind._train is Agent._train}
    if problem := misspelt_hook(kind, hooks | _STOCK_HOOKS, unused.__contains__):
        raise ConfigError(problem)
    for name in {*vars(agent), *(name for base in users for name in vars(base))} - set(_VALUES):
        close = difflib.get_close_matches(name, _VALUES, 1, cutoff=0.85)
        if close and name[0] != "_" and not getattr(agent, close[0]):
            raise ConfigError(f"{kind.__name__}.{name} has no effect; did you mean {close[0]}?")
