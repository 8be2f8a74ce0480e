"""Prioritized replay (Schaul et al. 2016), sampled in the learner from the run's seed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rlhydra.buffers.base import Arrays, BufferContext, pieces, size_in_bytes
from rlhydra.buffers.samplers import SumTree
from rlhydra.buffers.uniform import UniformBuffer
from rlhydra.buffers.views import MIN_PRIORITY, update_specs, with_importance, with_weights
from rlhydra.config.types import PositiveInt, UnitInterval
from rlhydra.envs.episodes import Segment
from rlhydra.system.arrays import from_bytes, to_bytes
from rlhydra.system.pages import PagedArray

_FILE = "priorities.msgpack"


class PrioritizedBuffer(UniformBuffer):
    prioritized = True

    def __init__(
        self,
        context: BufferContext,
        *,
        capacity: PositiveInt,
        n_step: PositiveInt,
        priority_exponent: UnitInterval,
        importance_exponent: UnitInterval,
    ) -> None:
        super().__init__(context, capacity=capacity, n_step=n_step)
        self.specs = update_specs(self.view, self._batch_items, weighted=True)
        self._priority_exponent = priority_exponent
        self._importance_schedule = ((0, context.budget), (importance_exponent, 1))
        self._masses = self.companions["masses"] = PagedArray(self._most_items, (), np.float32)
        self._tree = SumTree(self._most_items)
        self._largest_priority = 1.0  # which a new item gets
        self._drawn = np.empty(0, int)

    def add(self, segments: Sequence[Segment]) -> None:
        before = self.added
        super().add(segments)
        places = np.arange(before, self.added) % self._most_items
        self.set_priorities(places, np.full(len(places), self._largest_priority))

    def sample(self, updates: int, rng: np.random.Generator) -> Iterator[Arrays]:
        exponent = float(np.interp(self.store.state.added, *self._importance_schedule))
        for piece in pieces(updates, size_in_bytes(self.specs)):
            shape = (piece.stop - piece.start, self._batch_items)
            self._drawn, masses = self._tree.draw(rng, shape)
            yield with_importance(with_weights(self.read(self._drawn)), masses, exponent)

    def reprioritize(self, errors: np.ndarray) -> None:
        used = ~np.isnan(errors)
        priorities = errors[used].astype(float) + MIN_PRIORITY
        places, latest = np.unique(self._drawn[used][::-1], return_index=True)
        self.set_priorities(places, priorities[::-1][latest])

    def save(self, folder: Path) -> None:
        super().save(folder)
        (folder / _FILE).write_bytes(to_bytes(self._largest_priority))

    def load(self, folder: Path) -> None:
        super().load(folder)
        self._largest_priority = from_bytes((folder / _FILE).read_bytes(), float)
        self._tree.set(np.arange(len(self)), self._masses.values[: len(self)])

    def set_priorities(self, places: np.ndarray, priorities: np.ndarray) -> None:
        self._largest_priority = float(priorities.max(initial=self._largest_priority))
        self._masses[places] = priorities**self._priority_exponent
        self._tree.set(places, self._masses.values[places])
