"""Prioritized replay (Schaul et al. 2016) on Reverb's sampler, as runs of format 1 have it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import reverb

from rlhydra.buffers.base import Arrays, BufferContext
from rlhydra.buffers.reverb import TABLE, ReverbBuffer
from rlhydra.buffers.views import MIN_PRIORITY, with_importance
from rlhydra.config.types import PositiveInt, UnitInterval
from rlhydra.envs.episodes import Segment
from rlhydra.system.arrays import from_bytes, to_bytes

_FILE = "priorities.msgpack"


class PrioritizedBuffer(ReverbBuffer):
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
        self._priority_exponent = priority_exponent
        self._importance_schedule = ((0, context.budget), (importance_exponent, 1))
        self._steps = 0
        self._keys = np.empty(0, np.uint64)  # of the last sample
        super().__init__(context, capacity=capacity, n_step=n_step)

    def add(self, segments: Sequence[Segment]) -> None:
        super().add(segments)
        self._steps += sum(map(len, segments))

    def reprioritize(self, errors: np.ndarray) -> None:
        priorities = errors.ravel() + MIN_PRIORITY
        self._new_priority = max(self._new_priority, float(priorities.max()))
        latest = dict(zip(self._keys.ravel().tolist(), priorities.tolist(), strict=True))
        self._client.mutate_priorities(TABLE, latest)

    def save(self, folder: Path) -> None:
        super().save(folder)
        (folder / _FILE).write_bytes(to_bytes((self._steps, self._new_priority)))

    def load(self, folder: Path) -> None:
        super().load(folder)
        self._steps, self._new_priority = from_bytes(
            (folder / _FILE).read_bytes(), tuple[int, float]
        )

    def _unpack(self, samples: reverb.ReplaySample) -> Arrays:
        self._keys, chances = samples.info.key, samples.info.probability
        exponent = np.interp(self._steps, *self._importance_schedule)
        return with_importance(super()._unpack(samples), chances, float(exponent))

    def _sampler(self) -> Any:
        return reverb.selectors.Prioritized(self._priority_exponent)
