"""Takes whatever a `_target_` gave as an `Agent`."""

from typing import Any

import tensorflow as tf
from tf_agents.agents import TFAgent

from rlhydra.agents.base import Agent
from rlhydra.errors import ConfigError
from rlhydra.networks.targets import declare_target


def as_agent(built: Any, target: str) -> Agent:
    """A plain `TFAgent` keeps its own methods and attribute names, and gains `Agent`'s defaults."""
    if not isinstance(built, TFAgent):
        raise ConfigError(f"agent._target_: {target} gave a {type(built).__name__}, not an Agent")
    if not isinstance(built, Agent):
        kind = type(built)
        bases = (Agent,) if kind is TFAgent else (kind, Agent)
        built.__class__ = type(kind.__name__, bases, {"__module__": __name__})
        # Every agent of TF-Agents holds the target of its _x as _target_x.
        for name, source in vars(built).items():
            if isinstance(copy := vars(built).get(f"_target{name}"), tf.keras.layers.Layer):
                declare_target(copy, source)
    return built
