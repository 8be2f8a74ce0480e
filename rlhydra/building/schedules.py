"""`train.schedules`: floats of the agent that follow the run's progress."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import tensorflow as tf

from rlhydra.backend.tracing import refusing_eager_reads
from rlhydra.config.schedules import scheduled_values
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError


class Schedules:
    """A constructor is handed a `tf.Variable` in place of each scheduled float.

    The values are a function of the progress alone, so a resume simply sets them again.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.variables = {
            name: tf.Variable(value, dtype=tf.float32, trainable=False)
            for name, value in scheduled_values(config, 0).items()
        }

    @property
    def arguments(self) -> dict[str, Any]:
        """The agent's, with a variable in place of each scheduled one."""
        return self.config.agent.arguments | self.variables

    def advance(self, progress: int) -> None:
        for name, value in scheduled_values(self.config, progress).items():
            self.variables[name].assign(value)

    @contextmanager
    def refusing_copies(self) -> Iterator[None]:
        """A number that a constructor works out from a variable would never change again."""
        with ExitStack() as stack:
            for name, variable in self.variables.items():
                error = ConfigError(
                    f"train.schedules.{name}: the agent reads agent.{name} only as it is built. To "
                    "follow a schedule, its constructor must keep the value as it is, for the "
                    "update."
                )
                stack.enter_context(refusing_eager_reads(variable, error))
            yield
