"""Items that are read out as their steps arrive, and kept whole as rows of bytes.

Reverb's tables hold such rows. So does the ring of a run that began in format 1, whose n-step sums
cannot be turned back into steps.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rlhydra.buffers.base import Arrays, Columns
from rlhydra.buffers.store import Store
from rlhydra.buffers.views import View
from rlhydra.datasets.table import discontinuities
from rlhydra.envs.episodes import Segment
from rlhydra.errors import RunDirectoryError
from rlhydra.system.arrays import from_bytes, to_bytes

PENDING_FILE = "pending_steps.msgpack"
_RING_FILE = "replay.bin"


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


class PackedRing:
    """Stands in for `Replay`. When it is full, the oldest rows are replaced."""

    def __init__(self, packer: Packer, capacity: int) -> None:
        self._packer, self._added = packer, 0
        self._rows = np.zeros((capacity, packer.width), np.uint8)

    def __len__(self) -> int:
        return min(self._added, len(self._rows))

    def add(self, segments: Sequence[Segment]) -> None:
        rows, capacity = self._packer.pack(segments), len(self._rows)
        self._rows[(self._added + np.arange(len(rows)))[-capacity:] % capacity] = rows[-capacity:]
        self._added += len(rows)

    def read(self, places: np.ndarray) -> Arrays:
        return self._packer.unpack(self._rows.take(places, 0))

    def episodes(self) -> Iterator[Arrays]:
        """Of single steps, oldest first. An episode is cut where another's steps come between."""
        steps = self.read(np.arange(self._added - len(self), self._added) % len(self))
        names = zip(self._packer.columns.now, self._packer.columns.next, strict=True)
        ends = np.any(
            [steps["discount"] == 0, *(discontinuities(steps[a], steps[b]) for a, b in names)], 0
        )
        for start, stop in itertools.pairwise([0, *np.flatnonzero(ends) + 1]):
            yield {name: values[start:stop] for name, values in steps.items()}

    def save(self, folder: Path) -> None:
        self._packer.save(folder)
        with (folder / _RING_FILE).open("wb") as file:
            file.write(np.array([self._added, self._packer.width], "<i8").tobytes())
            file.write(self._rows[: len(self)].data)

    def load(self, folder: Path) -> None:
        self._packer.load(folder)
        with (folder / _RING_FILE).open("rb") as file:
            self._added, width = np.frombuffer(file.read(16), "<i8").tolist()
            if width != self._packer.width:
                raise RunDirectoryError(
                    f"{folder} was filled from an environment with other spaces"
                )
            file.readinto(self._rows[: len(self)].data)
