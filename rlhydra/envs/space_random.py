"""The generators of an environment's spaces, which `reset(seed=...)` does not seed."""

import copy
from collections import ChainMap
from typing import Any

import gymnasium

from rlhydra.envs.layers import everything_in

_STRIDE = 0x9E3779B9  # large and odd, so that seeds near each other share no stream


class OwnSpaces:
    """Gives one instance its own copy of each space, since a class often shares them among all."""

    def __init__(self, env: gymnasium.Env) -> None:
        copies: dict[int, tuple[gymnasium.Space, gymnasium.Space]] = {}
        for layer in everything_in(env):
            attributes = ChainMap(vars(layer), *(dict(vars(kind)) for kind in type(layer).__mro__))
            for name, space in list(attributes.items()):
                if isinstance(space, gymnasium.Space):
                    # The original is kept, so that no other object can get its id meanwhile.
                    vars(layer)[name] = copies.setdefault(id(space), (space, _copied(space)))[1]
        self._spaces = [own for _, own in copies.values()]

    def seed(self, seed: int) -> None:
        """Each gets another stream than the others, and than the environment's `np_random`."""
        for position, space in enumerate(self._spaces, 1):
            space.seed((seed + position * _STRIDE) % 2**32)


def _copied(space: Any) -> Any:
    own = copy.copy(space)
    if isinstance(space, gymnasium.spaces.Dict):
        own.spaces = type(space.spaces)((key, _copied(part)) for key, part in space.spaces.items())
    elif isinstance(space, gymnasium.spaces.Tuple):
        own.spaces = tuple(map(_copied, space.spaces))
    return own
