"""Uniform replay from a ring in the learner."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Transition

from rlhydra.buffers.base import Buffer, BufferContext, require_memory
from rlhydra.buffers.ring import Ring
from rlhydra.buffers.transitions import Transitions
from rlhydra.config.types import PositiveInt
from rlhydra.envs.episodes import Segment

_FILE = "replay.bin"


class UniformBuffer(Buffer):
    def __init__(
        self, context: BufferContext, *, capacity: PositiveInt, n_step: PositiveInt
    ) -> None:
        self._batch_size = context.batch_size
        self._transitions = Transitions(context, n_step)
        # A ring that the budget cannot fill never wraps, so a larger budget may enlarge it.
        rows = min(capacity, context.most_steps)
        require_memory(rows, self._transitions.format.width)
        self._ring = Ring(rows, self._transitions.format.width)

    def __len__(self) -> int:
        return len(self._ring)

    def add(self, segments: Sequence[Segment]) -> None:
        self._ring.add(self._transitions.rows(segments))

    @property
    def plan_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([self._batch_size], tf.int64)

    def plan(self, updates: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(len(self), size=(updates, self._batch_size))

    def batch(self, entry: tf.Tensor) -> Transition:
        return self._transitions.experience(self._ring.read(entry))

    def save(self, folder: Path) -> None:
        self._ring.save(folder / _FILE)
        self._transitions.save(folder)

    def load(self, folder: Path) -> None:
        self._ring.load(folder / _FILE)
        self._transitions.load(folder)
