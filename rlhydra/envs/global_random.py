"""The global generators of `random` and `np.random`, which careless environments draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def global_state() -> tuple[Any, ...]:
    """Two of these are equal unless something has drawn or seeded in between."""
    kind, key, *rest = np.random.get_state()
    return random.getstate(), (kind, key.tobytes(), *rest)  # type: ignore[attr-defined]


class OwnRandomness:
    """A state of the global generators for one instance alone."""

    def __init__(self, seed: int) -> None:
        self._states = random.Random(seed).getstate(), np.random.RandomState(seed).get_state()

    @contextmanager
    def in_place(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        (python, numpy), self._states = self._states, (random.getstate(), np.random.get_state())
        random.setstate(python)
        np.random.set_state(numpy)
