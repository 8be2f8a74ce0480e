"""Replay that favours the newer steps, which small networks learn more from."""

from collections.abc import Iterator

import numpy as np

from rlhydra.buffers.base import Arrays, BufferContext, pieces, size_in_bytes
from rlhydra.buffers.uniform import UniformBuffer
from rlhydra.buffers.views import with_weights
from rlhydra.config.types import NonNegative, PositiveInt


class RecentBuffer(UniformBuffer):
    """The newest share x of its items gets x ** (1 / (1 + recency)) of the draws.

    So even the oldest keep 1 / (1 + recency) of their uniform chance, and are not forgotten.
    """

    def __init__(
        self,
        context: BufferContext,
        *,
        capacity: PositiveInt,
        n_step: PositiveInt,
        recency: NonNegative,
    ) -> None:
        super().__init__(context, capacity=capacity, n_step=n_step)
        self._recency = recency

    def sample(self, updates: int, rng: np.random.Generator) -> Iterator[Arrays]:
        for piece in pieces(updates, size_in_bytes(self.specs)):
            draws = rng.random((piece.stop - piece.start, self._batch_items))
            ages = (draws ** (1 + self._recency) * len(self)).astype(int)
            yield with_weights(self.read((self.added - 1 - ages) % self._most_items))
