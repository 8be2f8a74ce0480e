"""Uniform replay from a ring in the learner."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from rlhydra.buffers.base import Batch, BufferContext, Plan, portions
from rlhydra.buffers.replay import Replay
from rlhydra.buffers.ring import Ring
from rlhydra.config.types import PositiveInt
from rlhydra.envs.episodes import Segment

_FILE = "replay.bin"


class UniformBuffer(Replay):
    def __init__(
        self, context: BufferContext, *, capacity: PositiveInt, n_step: PositiveInt
    ) -> None:
        super().__init__(context, capacity, n_step)
        # A ring that the budget cannot fill never wraps, so a larger budget may enlarge it.
        self._ring = Ring(self._most_held, self._width)

    def __len__(self) -> int:
        return len(self._ring)

    def add(self, segments: Sequence[Segment]) -> None:
        self._ring.add(self._completed_rows(segments))

    @property
    def entry_spec(self) -> tuple[tf.TensorSpec, ...]:
        return (tf.TensorSpec([self._batch_items], tf.int64),)

    def plans(self, owed: int, rng: np.random.Generator) -> Iterator[Plan]:
        for updates in portions(owed, 8 * self._batch_items):
            yield (rng.integers(len(self), size=(updates, self._batch_items)),)

    def batch(self, *entry: tf.Tensor) -> Batch:
        return self._items.batch(self._ring.read(entry[0]))

    def oldest_first(self) -> Batch:
        return self.batch(np.arange(self._ring.added - len(self), self._ring.added) % len(self))

    def save(self, folder: Path) -> None:
        super().save(folder)
        self._ring.save(folder / _FILE)

    def load(self, folder: Path) -> None:
        super().load(folder)
        self._ring.load(folder / _FILE)
