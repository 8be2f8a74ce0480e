"""Items that are read out as their steps arrive, as the rows of bytes that Reverb holds."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlhydra.buffers.base import Arrays, Columns
from rlhydra.buffers.store import Store
from rlhydra.buffers.views import View
from rlhydra.envs.episodes import Segment
from rlhydra.system.arrays import from_bytes, to_bytes

PENDING_FILE = "pending_steps.msgpack"


class Packer:
    def __init__(self, columns: Columns, view: View, streams: int) -> None:
        self.columns, self._view = columns, view
        self._record = np.dtype(
            [(name, s.dtype.as_numpy_dtype, tuple(s.shape)) for name, s in view.specs.items()]
        )
        self.width = self._record.itemsize
        # Each stream's last steps, which do not make a whole item yet.
        self._pending: list[Arrays | None] = [None] * streams

    def pack(self, segments: Sequence[Segment]) -> np.ndarray:
        """The items that these steps complete, as [item, byte]."""
        records = [self._completed(*entry) for entry in enumerate(segments)]
        return np.concatenate(records).view(np.uint8).reshape(-1, self.width)

    def unpack(self, rows: np.ndarray) -> Arrays:
        records = np.ascontiguousarray(rows).view(self._record)[..., 0]
        return {name: np.ascontiguousarray(records[name]) for name in self._view.specs}

    def save(self, folder: Path) -> None:
        (folder / PENDING_FILE).write_bytes(to_bytes(self._pending))

    def load(self, folder: Path) -> None:
        saved = from_bytes((folder / PENDING_FILE).read_bytes(), list[Arrays | None])
        self._pending[: len(saved)] = saved

    def _completed(self, stream: int, segment: Segment) -> np.ndarray:
        if not len(segment):
            return np.empty(0, self._record)
        steps = self.columns.steps(segment)
        if pending := self._pending[stream]:
            steps = {name: np.concatenate([pending[name], steps[name]]) for name in pending}
        store = Store(self.columns, len(steps["reward"]), streams=1)
        numbers = store.add(0, steps)
        starts, used = self._view.cut(store.read("ended", numbers))
        self._pending[stream] = (
            {n: v[used:] for n, v in steps.items()} if used < len(numbers) else None
        )
        records = np.empty(len(starts), self._record)
        for name, values in self._view.read(store, starts).items():
            records[name] = values
        return records
