"""What the learner asks of a buffer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tensorflow as tf

from rlhydra.envs.episodes import Segment
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError


@dataclass(frozen=True)
class BufferContext:
    spaces: Spaces
    num_envs: int
    batch_size: int
    gamma: float
    most_steps: int  # the run will never add more


class Buffer(ABC):
    """Updates run many to a graph call: `plan` picks their batches, `batch` reads one."""

    @abstractmethod
    def __len__(self) -> int:
        """How many items can be sampled."""

    @abstractmethod
    def add(self, segments: Sequence[Segment]) -> None:
        """Takes one segment from every environment, in the environments' order."""

    @property
    @abstractmethod
    def plan_spec(self) -> tf.TensorSpec:
        """One update's entry in a plan."""

    @abstractmethod
    def plan(self, updates: int, rng: np.random.Generator) -> np.ndarray:
        """An entry for each of the next updates."""

    @abstractmethod
    def batch(self, entry: tf.Tensor) -> Any:
        """In the graph: the experience for one update."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @abstractmethod
    def load(self, folder: Path) -> None: ...

    def close(self) -> None:  # noqa: B027 - most buffers hold nothing but memory
        pass


def require_memory(rows: int, row_bytes: int) -> None:
    needed, total = rows * row_bytes, psutil.virtual_memory().total
    if needed > total:
        raise ConfigError(
            f"buffer.capacity: {rows:,} transitions of {row_bytes:,} bytes need "
            f"{needed / 1e9:,.1f} GB, and this machine has {total / 1e9:,.1f} GB"
        )
