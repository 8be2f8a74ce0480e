"""`train.schedules`: floats of the agent that follow the run's progress."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from rlhydra.config.schedules import scheduled_values
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError


class Schedules:
    """A constructor is handed a `tf.Variable` in place of each scheduled float.

    The values are a function of the progress alone, so a resume simply sets them again.
    """

    def __init__(self, config: Config | None = None) -> None:
        self._config = config
        self.variables = {
            name: tf.Variable(value, dtype=tf.float32, trainable=False)
            for name, value in self.values_at(0).items()
        }

    def values_at(self, progress: int) -> dict[str, float]:
        return scheduled_values(self._config, progress) if self._config else {}

    def advance(self, progress: int) -> None:
        for name, value in self.values_at(progress).items():
            self.variables[name].assign(value)

    @contextmanager
    def refusing_copies(self) -> Iterator[None]:
        """A number that a constructor works out from a variable would never change again."""
        for name, variable in self.variables.items():
            for method in ("value", "read_value"):
                setattr(variable, method, _guarded(getattr(variable, method), name))
        yield
        for variable in self.variables.values():
            del variable.value, variable.read_value


def may_be_nonzero(weight: float | tf.Variable | None) -> bool:
    """Whether a term with this weight belongs in the graph."""
    return tf.is_tensor(weight) or bool(weight)


def is_always_one(share: float | tf.Variable) -> bool:
    return not tf.is_tensor(share) and share == 1


def _guarded(read: Any, name: str) -> Any:
    def guarded() -> tf.Tensor:
        if tf.executing_eagerly():
            raise ConfigError(
                f"train.schedules.{name}: the agent reads agent.{name} only as it is built. To "
                "follow a schedule, its constructor must keep the value as it is, for the update."
            )
        return read()

    return guarded
