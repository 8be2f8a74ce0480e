"""Takes whatever a `_target_` gave as an `Agent`, and refuses hooks that would never be called."""

import difflib
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents import TFAgent

from rlhydra.agents.base import Agent
from rlhydra.config.hooks import methods, misspelt_hook, users_classes
from rlhydra.errors import ConfigError

_STOCK_HOOKS = {"preprocess_sequence", "_preprocess_sequence", "_train", "_update"}
_STEPWISE = ("td_target", "q_values", "advantages", "rewards")
_VALUES = ("test_policies", "fresh_batches", "pretraining_updates", "needs_next_action")


def as_agent(built: Any, target: str) -> Agent:
    """A plain `TFAgent` keeps its own methods and attribute names, and gains `Agent`'s defaults."""
    if not isinstance(built, TFAgent):
        raise ConfigError(f"agent._target_: {target} gave a {type(built).__name__}, not an Agent")
    if not isinstance(built, Agent):
        kind = type(built)
        bases = (Agent,) if kind is TFAgent else (kind, Agent)
        built.__class__ = type(kind.__name__, bases, {"__module__": __name__})
    _check_hooks(built)
    _guard_shapes(built)
    return built


def _guard_shapes(agent: Agent) -> None:
    """A sum or a column in place of a value for each step would scale or broadcast in silence."""
    kind, users = type(agent), users_classes(type(agent))
    ours = {name for base in kind.__mro__ if base not in users for name in methods(base)}
    for name in {name for base in users for name in methods(base)} & ours:
        if name in _STEPWISE or name.endswith("_losses"):
            setattr(agent, name, _stepwise(getattr(agent, name), f"{kind.__name__}.{name}"))


def _stepwise(method: Any, label: str) -> Any:
    def checked(*arguments: Any, **keys: Any) -> Any:
        result = method(*arguments, **keys)
        listed = label.endswith(".q_values")
        parts = result if isinstance(result, list | tuple) else [result]
        flat = all(tf.is_tensor(part) and part.shape.rank == 1 for part in parts)
        if not flat or listed != (parts is result):
            found = tf.nest.map_structure(lambda part: str(getattr(part, "shape", part)), result)
            wanted = "a list with one tensor of [N] for each critic" if listed else "[N]"
            raise ConfigError(
                f"{label} must give one value for each step, as {wanted}, not {found}"
            )
        return result

    return checked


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
