"""Generators that `reset(seed=...)` does not seed: the global ones, and those of spaces."""

import copy
import random
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np

from rlhydra.backend.simulators import seed_lazily
from rlhydra.envs.portable.wrappers import everything_in

_STRIDE = 0x9E3779B9  # large and odd, so that seeds near each other share no stream


def global_state() -> int:
    """Two of these from one process are equal unless `random` or `np.random` was used between."""
    kind, key, *rest = np.random.get_state()
    return hash((random.getstate(), kind, key.tobytes(), *rest))  # type: ignore[attr-defined]


class OwnRandomness:
    """A state of the global generators for one instance alone."""

    def __init__(self, seed: int) -> None:
        self._states = random.Random(seed).getstate(), np.random.RandomState(seed).get_state()

    @contextmanager
    def in_place(self) -> Iterator[None]:
        self.swap()
        try:
            yield
        finally:
            self.swap()

    def swap(self) -> None:
        """Puts it in place, or takes it out again."""
        (python, numpy), self._states = self._states, (random.getstate(), np.random.get_state())
        random.setstate(python)
        np.random.set_state(numpy)


class OwnSpaces:
    """Gives one instance its own copy of each space, since a class often shares them among all."""

    def __init__(self, env: Any) -> None:
        copies: dict[int, tuple[gymnasium.Space, gymnasium.Space]] = {}
        for layer in everything_in(env):
            attributes = ChainMap(vars(layer), *(dict(vars(kind)) for kind in type(layer).__mro__))
            for name, space in list(attributes.items()):
                if isinstance(space, gymnasium.Space):
                    # The original is kept, so that no other object can get its id meanwhile.
                    vars(layer)[name] = copies.setdefault(id(space), (space, _copied(space)))[1]
            # Once `vars` has been called, Python 3.11 reads an object's attributes more slowly,
            # until its dict stops sharing keys with the class. Popping an item has that effect.
            if own := vars(layer):
                own.update([own.popitem()])
        self._spaces = [copied for _, copied in copies.values()]

    def seed(self, seed: int) -> None:
        """Each gets another stream than the others, and than the environment's `np_random`."""
        for position, space in enumerate(self._spaces, 1):
            seed_lazily(space, (seed + position * _STRIDE) % 2**32)


def _copied(space: Any) -> Any:
    own = copy.copy(space)
    if isinstance(space, gymnasium.spaces.Dict):
        own.spaces = type(space.spaces)((key, _copied(part)) for key, part in space.spaces.items())
    elif isinstance(space, gymnasium.spaces.Tuple):
        own.spaces = tuple(map(_copied, space.spaces))
    return own
