"""Steps in a ring, each stored once with its stream and its episode."""

import msgspec
import numpy as np

from rlhydra.buffers.base import Arrays, Columns
from rlhydra.buffers.frames import Frames
from rlhydra.buffers.memory import has_frames
from rlhydra.system.pages import ArraysInUse, PagedArray

_BOOKKEEPING = {"link": np.int64, "ended": np.bool_, "stream": np.int32, "episode": np.int64}


class StoreState(msgspec.Struct):
    latest: list[int]  # the number of each stream's last step; -1 before its first
    episodes: list[int]  # how many each stream has begun
    added: int = 0
    slots: int = 0  # how many have ever held a final observation
    free_slots: list[int] = []
    planes: dict[str, int] = {}  # how many slots each image's `Frames` has taken


class Store:
    """Steps are known by their number, which counts all that were ever added.

    A step's `link` is the number of the next step in its episode, whose observation is this one's
    next observation. Where there is none, or none yet, the link is ~slot, and that slot holds the
    observation. Slots are reused. With `share_frames`, images are kept in `Frames`.
    """

    def __init__(
        self, columns: Columns, capacity: int, streams: int, share_frames: bool = False
    ) -> None:
        self.capacity = capacity
        self.state = StoreState([-1] * streams, [0] * streams)
        specs = columns.stepwise | columns.states
        types = {name: (tuple(s.shape), s.dtype.as_numpy_dtype) for name, s in specs.items()}
        types["reward"] = ((), np.float64)  # so that n-step sums are rounded once
        types |= {name: ((), dtype) for name, dtype in _BOOKKEEPING.items()}
        leaves = zip(columns.now, columns.leaves, strict=True)
        self._frames = {
            name: Frames(leaf.shape, capacity)
            for name, leaf in leaves
            if share_frames and has_frames(leaf)
        }
        for name, frames in self._frames.items():
            types[name] = types[f"next_{name}"] = ((frames.planes_per_image,), np.int32)
        self._arrays = {name: PagedArray(capacity, *kind) for name, kind in types.items()}
        self._finals = {name: self._arrays.pop(name) for name in columns.next}

    @property
    def held(self) -> range:
        return range(max(0, self.state.added - self.capacity), self.state.added)

    def add(self, stream: int, steps: Arrays) -> np.ndarray:
        """Takes a stream's next steps, as `Columns.steps` gives them. Returns their numbers."""
        state = self.state
        episode = state.episodes[stream] + np.cumsum(steps["first"])
        # An episode that a resume had to abandon ends where the next one begins.
        ended = steps["ended"] | np.append(steps["first"][1:], False)
        numbers = state.added + np.arange(len(ended))
        steps = steps | {"ended": ended, "episode": episode, "link": numbers + 1}
        steps["stream"] = np.full(len(ended), stream)
        abandoned = bool(steps["first"][0])
        if len(numbers) > self.capacity:
            numbers = numbers[-self.capacity :]
            steps = {name: values[-self.capacity :] for name, values in steps.items()}
        lasts = np.append(np.flatnonzero(steps["ended"][:-1]), len(numbers) - 1)
        steps |= {name: steps[name][lasts] for name in self._finals}
        for name in self._frames:
            steps |= self._encoded(name, state.latest[stream], steps, numbers, lasts)
        self._go_on(state.latest[stream], abandoned)
        self._drop(np.arange(self.held.start, min(state.added, numbers[-1] + 1 - self.capacity)))
        slots = np.array([self._take_slot() for _ in lasts])
        steps["link"][lasts] = ~slots
        for name, array in self._finals.items():
            array[slots] = steps[name]
        places = numbers % self.capacity
        for name, array in self._arrays.items():
            array[places] = steps[name]
        state.latest[stream], state.episodes[stream] = int(numbers[-1]), int(episode[-1])
        state.added = int(numbers[-1]) + 1
        return numbers

    def read(self, name: str, numbers: np.ndarray) -> np.ndarray:
        frames = self._frames.get(name.removeprefix("next_"))
        return frames.decode(self._read(name, numbers)) if frames else self._read(name, numbers)

    def following(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each step's successor in its episode, or the step itself; and whether it has one."""
        links = self._read("link", numbers)
        return np.where(links >= 0, links, numbers), links >= 0

    def arrays_in_use(self) -> ArraysInUse:
        """The arrays to save or to load. The caller keeps `state`."""
        # A ring that the budget cannot fill never wraps, so a larger budget may enlarge it.
        arrays = {name: (array, len(self.held)) for name, array in self._arrays.items()}
        arrays |= {name: (array, self.state.slots) for name, array in self._finals.items()}
        for name, frames in self._frames.items():
            frames.reserve(count := self.state.planes.get(name, 0))
            arrays[f"{name}_planes"] = frames.planes, count
            arrays[f"{name}_last_use"] = frames.last_use, count
        return arrays

    def take_over(self, state: StoreState, capacity: int | None) -> None:
        """Before loading what was saved with that capacity, and perhaps with fewer streams."""
        more = len(self.state.latest) - len(state.latest)
        state.latest, state.episodes = state.latest + [-1] * more, state.episodes + [0] * more
        self.state = state
        if capacity and state.added > min(capacity, self.capacity):  # the steps' places are settled
            for array in (*self._arrays.values(), *self._finals.values()):
                if len(array.values) < capacity:
                    array.grow(capacity)
            self.capacity = capacity

    def after_loading(self) -> None:
        for frames in self._frames.values():
            frames.find_free_slots()

    def _read(self, name: str, numbers: np.ndarray) -> np.ndarray:
        if name not in self._finals:
            return self._arrays[name].values.take(numbers % self.capacity, 0)
        links = self._read("link", numbers)
        values, last = self._read(name.removeprefix("next_"), links), links < 0
        values[last] = self._finals[name].values[~links[last]]
        return values

    def _encoded(
        self, name: str, latest: int, steps: Arrays, numbers: np.ndarray, lasts: np.ndarray
    ) -> Arrays:
        """An image's columns as the numbers of planes."""
        frames, after = self._frames[name], f"next_{name}"
        before = self._read(after, np.array([latest]))[0] if latest in self.held else None
        # In the order in which they were seen: a final observation follows its step's own.
        images = np.insert(steps[name], lasts + 1, steps[after], 0)
        encoded = frames.encode(images, np.insert(numbers, lasts + 1, numbers[lasts]), before)
        self.state.planes[name] = frames.count
        finals = lasts + 1 + np.arange(len(lasts))
        return {name: np.delete(encoded, finals, 0), after: encoded[finals]}

    def _go_on(self, latest: int, abandoned: bool) -> None:
        """Joins a stream's last step to the one that is about to be added."""
        place = latest % self.capacity
        if latest not in self.held or self._arrays["ended"].values[place]:
            return
        if abandoned:
            self._arrays["ended"][place] = True
        else:
            self.state.free_slots.append(~int(self._arrays["link"].values[place]))
            self._arrays["link"][place] = self.state.added

    def _drop(self, numbers: np.ndarray) -> None:
        """Frees what only these steps used, which are the oldest."""
        links = self._read("link", numbers)
        self.state.free_slots += (slots := ~links[links < 0]).tolist()
        for name, frames in self._frames.items() if len(numbers) else ():
            shown = self._read(name, numbers), self._finals[f"next_{name}"].values[slots]
            frames.release(np.concatenate(shown), oldest=numbers[-1] + 1)

    def _take_slot(self) -> int:
        if self.state.free_slots:
            return self.state.free_slots.pop()
        self.state.slots += 1
        return self.state.slots - 1
