"""An agent's part of a checkpoint: its variables, its generators and the running statistics."""

from pathlib import Path

import tensorflow as tf

from rlhydra.agents.base import Agent
from rlhydra.engine.checkpointing import AGENT_PREFIX
from rlhydra.engine.migration import read_old_agent
from rlhydra.engine.normalization import Statistics
from rlhydra.system.arrays import from_bytes, to_bytes
from rlhydra.system.files import plain_name

_STATISTICS_FILE = "statistics.msgpack"  # since format 3


class SavedAgent:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._variables = tf.train.Checkpoint(agent=agent, noise=list(agent.run_generators))

    def write(self, checkpoint: Path, statistics: Statistics) -> None:
        self._variables.write(str(checkpoint / AGENT_PREFIX))
        (checkpoint / _STATISTICS_FILE).write_bytes(to_bytes(statistics))

    def read(self, checkpoint: Path, blank: Statistics, traced: bool) -> Statistics:
        """Only an agent that has been `traced` has its optimisers' variables."""
        if not (checkpoint / _STATISTICS_FILE).exists():
            return read_old_agent(checkpoint, self._agent, blank)
        with plain_name(checkpoint) as folder:
            status = self._variables.read(str(folder / AGENT_PREFIX)).expect_partial()
            status.assert_consumed() if traced else status.assert_existing_objects_matched()
        return from_bytes((checkpoint / _STATISTICS_FILE).read_bytes(), Statistics)
