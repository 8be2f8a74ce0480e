"""An environment's spaces as plain data, and conversions between its values and an agent's.

Between the environment and the agent an observation is a flat list of arrays, its leaves.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import msgspec
import numpy as np

from rlhydra.envs.actions import ActionSpace, from_gymnasium
from rlhydra.errors import ConfigError, EnvError


class Leaf(msgspec.Struct, frozen=True):
    path: tuple[str | int, ...]  # keys of Dict spaces and positions in Tuple spaces
    shape: tuple[int, ...]
    dtype: str  # float32; uint8 where the space is; int32 for a Discrete space
    choices: tuple[int, int] | None = None  # a Discrete space's first and last value

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)


class Spaces(msgspec.Struct, frozen=True):
    leaves: tuple[Leaf, ...]
    action: ActionSpace

    @classmethod
    def of(cls, env: gymnasium.Env) -> "Spaces":
        return cls.between(env.observation_space, env.action_space)

    @classmethod
    def between(cls, observations: gymnasium.Space, actions: gymnasium.Space) -> "Spaces":
        return cls(tuple(_leaves(observations, ())), from_gymnasium(actions))

    @property
    def observation_bytes(self) -> int:
        return sum(math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize for leaf in self.leaves)

    @property
    def action_bytes(self) -> int:
        return math.prod(self.action.spec.shape) * np.dtype(self.action.spec.dtype).itemsize

    @property
    def input_names(self) -> list[str]:
        """Of the leaves, as identifiers for an export's signature."""
        paths = ("_".join(map(str, ["observation", *leaf.path])) for leaf in self.leaves)
        names = [re.sub(r"[^a-z0-9]", "_", path.lower()) for path in paths]
        return names if len(set(names)) == len(names) else [f"{n}_{i}" for i, n in enumerate(names)]

    def split(self, observation: Any) -> list[np.ndarray]:
        """Copies of an observation's leaves, since environments may reuse their arrays."""
        arrays = []
        for leaf in self.leaves:
            try:
                value = observation
                for key in leaf.path:
                    value = value[key]
                array = np.array(value, leaf.dtype)
            except (LookupError, TypeError, ValueError) as error:
                raise EnvError(f"{leaf.name} does not fit its space: {error!r}") from None
            if array.shape != leaf.shape:
                raise EnvError(
                    f"{leaf.name} has shape {array.shape}, but its space says {leaf.shape}"
                )
            if leaf.choices and not leaf.choices[0] <= array <= leaf.choices[1]:
                raise EnvError(f"{leaf.name} is {array}, outside its space's {leaf.choices}")
            arrays.append(array)
        return arrays

    def nest(self, values: Sequence[Any]) -> Any:
        """One value per leaf, in the observation's own dicts and tuples."""
        return _nest([(leaf.path, value) for leaf, value in zip(self.leaves, values, strict=True)])


def _nest(entries: list[tuple[tuple[str | int, ...], Any]]) -> Any:
    if not entries[0][0]:
        return entries[0][1]
    groups: dict[str | int, list[Any]] = {}
    for path, value in entries:
        groups.setdefault(path[0], []).append((path[1:], value))
    children = {key: _nest(group) for key, group in groups.items()}
    return children if isinstance(entries[0][0][0], str) else tuple(children.values())


def _leaves(space: gymnasium.Space, path: tuple[str | int, ...]) -> Iterator[Leaf]:
    if isinstance(space, gymnasium.spaces.Box):
        yield Leaf(path, space.shape, "uint8" if space.dtype == np.uint8 else "float32")
    elif isinstance(space, gymnasium.spaces.MultiBinary):
        yield Leaf(path, space.shape, "float32")
    elif isinstance(space, gymnasium.spaces.Discrete):
        yield Leaf(path, (), "int32", (int(space.start), int(space.start + space.n) - 1))
    elif isinstance(space, gymnasium.spaces.Tuple) and space.spaces:
        for position, part in enumerate(space.spaces):
            yield from _leaves(part, (*path, position))
    elif isinstance(space, gymnasium.spaces.Dict) and {type(key) for key in space} == {str}:
        for key in sorted(space):
            yield from _leaves(space[key], (*path, key))
    else:
        raise ConfigError(
            f"env: no agent can observe {space}. All of them take Box, Discrete and MultiBinary, "
            "in any nesting of Dict and Tuple; env.wrappers can convert it."
        )
