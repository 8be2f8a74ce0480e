"""Which items each update gets, as numbers in range(size). Reverb's buffers sample in Reverb."""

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
