"""Steps in a ring, each stored once with its stream and its episode."""

from typing import BinaryIO

import msgspec
import numpy as np

from rlhydra.buffers.base import Arrays, Columns

_BOOKKEEPING = {"link": np.int64, "ended": np.bool_, "stream": np.int32, "episode": np.int64}


class StoreState(msgspec.Struct):
    latest: list[int]  # the number of each stream's last step; -1 before its first
    episodes: list[int]  # how many each stream has begun
    added: int = 0
    slots: int = 0  # how many have ever held a final observation
    free_slots: list[int] = []


class Store:
    """Steps are known by their number, which counts all that were ever added.

    A step's `link` is the number of the next step in its episode, whose observation is this one's
    next observation. Where there is none, or none yet, the link is ~slot, and that slot holds the
    observation. Slots are reused, and the system commits memory only once it is written.
    """

    def __init__(self, columns: Columns, capacity: int, streams: int) -> None:
        self._capacity = capacity
        self.state = StoreState([-1] * streams, [0] * streams)
        specs = columns.stepwise | columns.states
        types = {name: (s.shape, s.dtype.as_numpy_dtype) for name, s in specs.items()}
        types["reward"] = ((), np.float64)  # so that n-step sums are rounded once
        types |= {name: ((), dtype) for name, dtype in _BOOKKEEPING.items()}
        self._arrays = {n: np.zeros((capacity, *shape), d) for n, (shape, d) in types.items()}
        self._finals = {name: self._arrays.pop(name) for name in columns.next}

    @property
    def held(self) -> range:
        return range(max(0, self.state.added - self._capacity), self.state.added)

    def add(self, stream: int, steps: Arrays) -> np.ndarray:
        """Takes a stream's next steps, as `Columns.steps` gives them. Returns their numbers."""
        state, links = self.state, self._arrays["link"]
        episode = state.episodes[stream] + np.cumsum(steps["first"])
        self._go_on(state.latest[stream], abandoned=bool(steps["first"][0]))
        # An episode that a resume had to abandon ends where the next one begins.
        ended = steps["ended"] | np.append(steps["first"][1:], False)
        numbers = state.added + np.arange(len(ended))
        steps = steps | {"ended": ended, "episode": episode, "link": numbers + 1}
        steps["stream"] = np.full(len(ended), stream)
        if len(numbers) > self._capacity:
            numbers = numbers[-self._capacity :]
            steps = {name: values[-self._capacity :] for name, values in steps.items()}
        places = numbers % self._capacity
        replaced = links[places]
        state.free_slots += (~replaced[replaced < 0]).tolist()
        lasts = np.append(np.flatnonzero(steps["ended"][:-1]), len(numbers) - 1)
        slots = np.array([self._take_slot() for _ in lasts])
        steps["link"][lasts] = ~slots
        for name, array in self._finals.items():
            array[slots] = steps[name][lasts]
        for name, array in self._arrays.items():
            array[places] = steps[name]
        state.latest[stream], state.episodes[stream] = int(numbers[-1]), int(episode[-1])
        state.added = int(numbers[-1]) + 1
        return numbers

    def read(self, name: str, numbers: np.ndarray) -> np.ndarray:
        if name not in self._finals:
            return self._arrays[name].take(numbers % self._capacity, 0)
        links = self.read("link", numbers)
        values, last = self.read(name.removeprefix("next_"), links), links < 0
        values[last] = self._finals[name][~links[last]]
        return values

    def following(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each step's successor in its episode, or the step itself; and whether it has one."""
        links = self.read("link", numbers)
        return np.where(links >= 0, links, numbers), links >= 0

    def save(self, file: BinaryIO) -> None:
        """The arrays. The caller keeps `state`."""
        for part in self._filled():
            file.write(part.data)

    def load(self, file: BinaryIO, state: StoreState) -> None:
        self.state = state
        for part in self._filled():
            file.readinto(part.data)  # type: ignore[attr-defined]

    def _filled(self) -> list[np.ndarray]:
        # A ring that the budget cannot fill never wraps, so a larger budget may enlarge it.
        steps = [array[: len(self.held)] for array in self._arrays.values()]
        return steps + [array[: self.state.slots] for array in self._finals.values()]

    def _go_on(self, latest: int, abandoned: bool) -> None:
        """Joins a stream's last step to the one that is about to be added."""
        place = latest % self._capacity
        if latest not in self.held or self._arrays["ended"][place]:
            return
        if abandoned:
            self._arrays["ended"][place] = True
        else:
            self.state.free_slots.append(~int(self._arrays["link"][place]))
            self._arrays["link"][place] = self.state.added

    def _take_slot(self) -> int:
        if self.state.free_slots:
            return self.state.free_slots.pop()
        self.state.slots += 1
        return self.state.slots - 1
