"""Which items each update gets, as numbers in range(size). Reverb draws its own."""

from collections.abc import Iterator

import numpy as np

from rlhydra.buffers.base import pieces

ABSENT = -1  # pads a minibatch that is one or more items short


def uniform(
    rng: np.random.Generator, size: int, updates: int, items: int, update_bytes: int
) -> Iterator[np.ndarray]:
    """With replacement, as pieces of [update, item]."""
    for piece in pieces(updates, update_bytes):
        yield rng.integers(size, size=(piece.stop - piece.start, items))


def epochs(rng: np.random.Generator, size: int, passes: int, items: int) -> np.ndarray:
    """Every item once in each pass, as [update, item]."""
    minibatches = -(-size // items)
    order = np.full((passes, items * minibatches), ABSENT)
    order[:, :size] = [rng.permutation(size) for _ in range(passes)]
    # Dealt out in turn, so that the padding is spread and no minibatch is nearly empty.
    return order.reshape(passes, items, minibatches).transpose(0, 2, 1).reshape(-1, items)


class SumTree:
    """Draws places in proportion to their masses. Sums are always made anew, so none drifts."""

    def __init__(self, size: int) -> None:
        self._depth = max(1, size - 1).bit_length()
        self._sums = np.zeros(2 << self._depth)  # node n has the children 2n and 2n + 1

    def set(self, places: np.ndarray, masses: np.ndarray) -> None:
        nodes = places + (1 << self._depth)
        self._sums[nodes] = masses
        for _ in range(self._depth):
            nodes = nodes >> 1
            self._sums[nodes] = self._sums[2 * nodes] + self._sums[2 * nodes + 1]

    def draw(
        self, rng: np.random.Generator, shape: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Places, and their masses."""
        nodes, left = np.ones(shape, int), rng.random(shape) * self._sums[1]
        for _ in range(self._depth):
            first, second = self._sums[2 * nodes], self._sums[2 * nodes + 1]
            right = (left >= first) & (second > 0)  # rounding must not lead to an empty place
            nodes, left = 2 * nodes + right, left - right * first
        return nodes - (1 << self._depth), self._sums[nodes]
