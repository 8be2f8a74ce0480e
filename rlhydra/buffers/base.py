"""What the learner asks of a buffer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Transition

from rlhydra.datasets.table import Table
from rlhydra.envs.episodes import Segment
from rlhydra.envs.spaces import Spaces

Plan = tuple[np.ndarray, ...]  # every array has an entry for each update
_LARGEST_PLAN_BYTES = 1 << 26


@dataclass(frozen=True)
class BufferContext:
    spaces: Spaces
    num_envs: int
    batch_size: int | None  # in steps; None for a whole rollout
    gamma: float
    budget: int  # in environment steps
    whole_episodes: bool = False  # so the run may pass its budget, by an unknown amount
    sequence_length: int | None = None  # of an item, for recurrent agents
    state_spec: Any = ()  # the collecting policy's
    preprocess: Callable[[Transition], Transition] = lambda rollout: rollout
    table: Table | None = None  # an offline run's dataset
    rows: np.ndarray | None = None  # those of it to draw from
    fresh_batches: int = 0  # further batches that each of its updates needs

    def items(self, steps: int) -> int:
        return max(1, steps // (self.sequence_length or 1))


class Batch(NamedTuple):
    experience: Transition
    weights: tf.Tensor | None  # of each step in the loss, if they differ


class Buffer(ABC):
    """Updates run many to a graph call: a plan picks their batches, and `batch` reads one."""

    prioritized = False  # wants `reprioritize` after each plan

    @abstractmethod
    def __len__(self) -> int:
        """How many items can be sampled."""

    @abstractmethod
    def add(self, segments: Sequence[Segment]) -> None:
        """Takes one segment from every environment, in the environments' order."""

    @property
    @abstractmethod
    def entry_spec(self) -> tuple[tf.TensorSpec, ...]:
        """One update's entries in a plan."""

    @abstractmethod
    def plans(self, owed: int, rng: np.random.Generator) -> Iterator[Plan]:
        """The plans for this iteration. `owed` updates have been paid for by environment steps."""

    @abstractmethod
    def batch(self, *entry: tf.Tensor) -> Batch:
        """In the graph: one update's batch."""

    def observations(self) -> Iterator[Any]:
        """Batches of those that are known before the run begins."""
        return iter(())

    def reprioritize(self, errors: np.ndarray) -> None:
        """Takes the error of each (update, item) of the last plan."""
        raise NotImplementedError

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @abstractmethod
    def load(self, folder: Path) -> None: ...

    def close(self) -> None:  # noqa: B027 - most buffers hold nothing but memory
        pass


def portions(updates: int, entry_bytes: int) -> Iterator[int]:
    """Splits updates into plans of a bounded size."""
    most = max(1, _LARGEST_PLAN_BYTES // entry_bytes)
    return (min(most, updates - done) for done in range(0, updates, most))
