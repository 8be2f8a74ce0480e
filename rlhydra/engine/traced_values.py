"""Notices Python values of an agent that change although a graph holds them as constants."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.agents.base import Agent
from rlhydra.config.risks import refuse_unless_allowed
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError

_ABSENT = object()
_HELD_BY_GRAPHS = (tf.keras.layers.Layer, tf.keras.optimizers.legacy.Optimizer, tf.Variable)
_READ_OUTSIDE = {"pretraining_updates"}  # by the engine, and again at each iteration


class TracedValues:
    def __init__(self, config: Config, agent: Agent) -> None:
        self._config, self._agent = config, agent
        self._keys = set(config.agent.arguments)  # setting one that the agent lacks is a slip too
        self._values: dict[str, Any] = {}
        self.warnings: list[str] = []

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Notes which attributes are read meanwhile, and refuses counters and draws in Python."""
        agent, read = self._agent, set()

        def noting(owner: Any, name: str) -> Any:
            if owner is agent:
                read.add(name)
            return object.__getattribute__(owner, name)

        before = {name: _plain(value) for name, value in vars(agent).items()}
        drawn = _numpys_global_state()
        Agent.__getattribute__ = noting  # type: ignore[method-assign]
        try:
            yield
        finally:
            del Agent.__getattribute__
        self._values = self._current(read - _READ_OUTSIDE | (self._keys - vars(agent).keys()))
        changed = [
            f"agent.{name}"
            for name, value in before.items()
            if name in read and value is not None and value != _plain(vars(agent).get(name))
        ]
        if self._config.has_users_agent_code and _numpys_global_state() != drawn:
            changed.append("The state of np.random")
        self.warnings = [
            refuse_unless_allowed(
                self._config,
                "traced_constant",
                f"{name} changed while the update was traced, which happens only once. "
                "So the update sees a constant.",
                "Count in a tf.Variable, and draw from self.generator.",
            )
            for name in changed
        ]

    def require_unchanged(self) -> None:
        now = self._current(self._values.keys())
        if changed := [name for name, value in self._values.items() if now.get(name) != value]:
            raise ConfigError(
                f"agent.{changed[0]} was set after the update had been traced, so it would have no "
                "effect. Use train.schedules, or make it a tf.Variable and call its assign."
            )

    def _current(self, names: Any) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name in sorted(names, key=lambda name: name.startswith("_")):  # public ones first
            key = name.removesuffix(".trainable")
            value = vars(self._agent).get(key, _ABSENT)
            leaves = tf.nest.flatten(value)
            if held := [leaf for leaf in leaves if isinstance(leaf, _HELD_BY_GRAPHS)]:
                values[key] = list(map(id, held))
                values[f"{key}.trainable"] = [getattr(leaf, "trainable", None) for leaf in held]
            elif value is _ABSENT or isinstance(value, int | float):
                values[name] = repr(value)
        return values


def _numpys_global_state() -> list[Any]:
    return [np.asarray(part).tolist() for part in np.random.get_state()]


def _plain(value: Any) -> str | None:
    """A number or a generator's state as text. Flags and objects give None."""
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    return repr(value) if isinstance(value, int | float) and not isinstance(value, bool) else None
