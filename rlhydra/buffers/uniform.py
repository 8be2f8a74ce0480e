"""Uniform replay from a store in the learner."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from rlhydra.buffers import samplers
from rlhydra.buffers.base import Arrays, Buffer, BufferContext, Columns, size_in_bytes
from rlhydra.buffers.memory import BOOKKEEPING_BYTES, require_memory, stored_bytes
from rlhydra.buffers.store import Store, StoreState
from rlhydra.buffers.views import NStep, update_specs, view_for, with_weights
from rlhydra.config.types import PositiveInt
from rlhydra.envs.episodes import Segment
from rlhydra.errors import RunDirectoryError
from rlhydra.system.arrays import from_bytes, to_bytes
from rlhydra.system.pages import ArraysInUse, PagedArray, load_arrays, save_arrays

_STATE_FILE, _ARRAYS_FILE = "replay.msgpack", "replay.bin"


class _Saved(msgspec.Struct):
    step_bytes: int
    items_added: int
    pending: list[np.ndarray]
    store: StoreState
    capacity: int | None = None  # of the store
    items: int | None = None  # how many the ring held


class UniformBuffer(Buffer):
    """A store, and a ring that says where in it the latest items start."""

    def __init__(
        self, context: BufferContext, *, capacity: PositiveInt, n_step: PositiveInt
    ) -> None:
        self._context = context
        self.columns = columns = Columns(context)
        self.view = view_for(context, self.columns, n_step)
        self._batch_items = context.items(context.batch_size or capacity)
        self.specs = update_specs(self.view, self._batch_items)
        self._most_items = context.most_items(capacity)
        specs = columns.stepwise | columns.states
        self._step_bytes = size_in_bytes({n: s for n, s in specs.items() if n not in columns.next})
        steps = context.within_run(self._most_items * (context.sequence_length or 1))
        others = self._step_bytes - context.spaces.observation_bytes + BOOKKEEPING_BYTES
        require_memory(steps, others + sum(map(stored_bytes, columns.leaves)))
        # Streams complete their items out of turn, so the oldest item may start a little earlier.
        slack = 2 * context.block_steps + 3 * self.view.span * context.num_envs
        self.store = Store(columns, steps + slack, context.num_envs, share_frames=True)
        self._starts, self.added = PagedArray(self._most_items, (), np.int64), 0
        self.companions: dict[str, PagedArray] = {}  # a value for each item, saved with them
        self._last_folder: Path | None = None
        # Each stream's last steps, which do not make a whole item yet.
        self._pending = [np.empty(0, np.int64)] * context.num_envs

    def __len__(self) -> int:
        return min(self.added, self._most_items)

    def add(self, segments: Sequence[Segment]) -> None:
        for stream, segment in enumerate(segments):
            if len(segment):
                self.add_steps(stream, self.columns.steps(segment))

    def add_steps(self, stream: int, steps: Arrays) -> None:
        """Takes a stream's next steps, as `Columns.steps` gives them."""
        capacity = self._most_items
        numbers = np.concatenate([self._pending[stream], self.store.add(stream, steps)])
        starts, used = self.view.cut(self.store.read("ended", numbers))
        places = (self.added + np.arange(len(starts))) % capacity
        self._starts[places[-capacity:]] = numbers[starts[-capacity:]]
        self._pending[stream] = numbers[used:]
        self.added += len(starts)

    def sample(self, updates: int, rng: np.random.Generator) -> Iterator[Arrays]:
        size = size_in_bytes(self.specs)
        for places in samplers.uniform(rng, len(self), updates, self._batch_items, size):
            yield with_weights(self.read(places))

    def read(self, places: np.ndarray) -> Arrays:
        return self.view.read(self.store, self.numbers(places))

    def numbers(self, places: np.ndarray) -> np.ndarray:
        """Of the items' first steps in the store."""
        # A store that was made for fewer streams may have dropped the very oldest items' steps.
        return np.maximum(self._starts.values[places], self.store.held.start)

    def episodes(self) -> Iterator[Arrays]:
        """The single steps of each, oldest first."""
        store = self.store
        numbers = np.arange(self.numbers(np.arange(len(self))).min(), store.held.stop)
        keys = np.stack([store.read(name, numbers) for name in ("stream", "episode")], 1)
        _, openings, episodes = np.unique(keys, True, True, axis=0)
        numbers = numbers[np.argsort(openings[episodes], kind="stable")]
        for own in np.split(numbers, np.flatnonzero(~store.following(numbers)[1])[:-1] + 1):
            yield NStep(self.columns).read(store, own)

    def save(self, folder: Path) -> None:
        saved = _Saved(self._step_bytes, self.added, self._pending, self.store.state)
        saved.capacity, saved.items = self.store.capacity, len(self)
        (folder / _STATE_FILE).write_bytes(to_bytes(saved))
        save_arrays(folder / _ARRAYS_FILE, self._arrays_in_use(), self._last_folder)

    def saved_in(self, folder: Path) -> None:
        self._last_folder = folder

    def load(self, folder: Path) -> None:
        saved = from_bytes((folder / _STATE_FILE).read_bytes(), _Saved)
        if saved.step_bytes != self._step_bytes:
            raise RunDirectoryError(f"{folder} was filled from an environment with other spaces")
        self.added, self._last_folder = saved.items_added, folder
        if saved.items and len(self) > saved.items:  # it had passed its budget, which has grown
            self.added = saved.items
        self._pending[: len(saved.pending)] = saved.pending
        self.store.take_over(saved.store, saved.capacity)
        load_arrays(folder / _ARRAYS_FILE, self._arrays_in_use())
        self.store.after_loading()

    def _arrays_in_use(self) -> ArraysInUse:
        items = {"starts": self._starts} | self.companions
        in_use = {name: (array, len(self)) for name, array in items.items()}
        return {**in_use, **self.store.arrays_in_use()}
