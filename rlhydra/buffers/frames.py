"""Images as the numbers of their planes, each of which is stored once however often it is seen."""

import heapq
import math

import numpy as np

from rlhydra.buffers.memory import require_memory
from rlhydra.envs.spaces import image_axes
from rlhydra.system.pages import PagedArray

_GROWTH = 1.03


class Frames:
    """A plane is one channel of one frame. It is shared with the stream's last image if equal.

    So any stack is found by its content, whichever axis it is on and whoever made it.
    """

    def __init__(self, shape: tuple[int, ...], steps: int) -> None:
        axes = image_axes(shape)
        assert axes is not None
        self._axes, self._plane = axes, tuple(shape[axis] for axis in axes)
        self._others = tuple(size for axis, size in enumerate(shape) if axis not in axes)
        self.planes_per_image = math.prod(self._others)
        self.planes = PagedArray(1, self._plane, np.uint8, expected_rows=steps)
        self.last_use = PagedArray(1, (), np.int64, steps)  # the newest step to show it; -1 if free
        self.count = 0  # how many slots have ever been taken
        self._free: list[int] = []  # a heap, so that writes stay within few pages

    def encode(
        self, images: np.ndarray, steps: np.ndarray, before: np.ndarray | None
    ) -> np.ndarray:
        """[images, planes] numbers. `steps` show the images; `before` is the stream's last."""
        planes = np.moveaxis(images, [axis + 1 for axis in self._axes], [-2, -1])
        planes = planes.reshape(len(images), -1, *self._plane)
        known = {} if before is None else {self.planes.values[n].tobytes(): n for n in before}
        numbers = np.empty(planes.shape[:2], np.int32)
        for at, image in enumerate(planes):
            latest: dict[bytes, int] = {}
            for index, plane in enumerate(image):
                number = latest.get(key := plane.tobytes(), known.get(key))
                numbers[at, index] = latest[key] = self._put(plane) if number is None else number
            known = latest
        self.last_use[numbers] = steps[:, None]
        return numbers

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        planes = self.planes.values.take(numbers, 0)
        planes = planes.reshape(*numbers.shape[:-1], *self._others, *self._plane)
        return np.moveaxis(planes, [-2, -1], [axis + numbers.ndim - 1 for axis in self._axes])

    def release(self, numbers: np.ndarray, oldest: int) -> None:
        """Frees those of these planes that no step from `oldest` on shows."""
        numbers = np.unique(numbers)
        uses = self.last_use.values[numbers]
        self.last_use[unused := numbers[(uses >= 0) & (uses < oldest)]] = -1
        for number in unused.tolist():
            heapq.heappush(self._free, number)

    def reserve(self, count: int) -> None:
        self.count = count
        if count > len(self.planes.values):
            rows = int(count * _GROWTH) + 1
            require_memory(rows, math.prod(self._plane))
            self.planes.grow(rows)
            self.last_use.grow(rows)

    def find_free_slots(self) -> None:
        self._free = np.flatnonzero(self.last_use.values[: self.count] < 0).tolist()

    def _put(self, plane: np.ndarray) -> int:
        if self._free:
            number = heapq.heappop(self._free)
        else:
            self.reserve((number := self.count) + 1)
        self.planes[number] = plane
        return number
