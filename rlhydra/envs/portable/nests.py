"""Values in dicts and tuples, as flat lists with a path for each."""

import functools
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any, Union

import gymnasium

Place = tuple[Union[str, int], ...]  # keys of Dict spaces and positions in Tuple spaces


def parts_of(space: gymnasium.Space, path: Place = ()) -> Iterator[tuple[Place, gymnasium.Space]]:
    """In the order of `tf.nest.flatten`."""
    if isinstance(space, gymnasium.spaces.Tuple) and space.spaces:
        for position, part in enumerate(space.spaces):
            yield from parts_of(part, (*path, position))
    elif isinstance(space, gymnasium.spaces.Dict) and {type(key) for key in space} == {str}:
        for key in sorted(space):
            yield from parts_of(space[key], (*path, key))
    else:
        yield path, space


def nested(paths: Sequence[Place], values: Sequence[Any]) -> Any:
    if not paths[0]:
        return values[0]
    groups: dict[str | int, list[tuple[Place, Any]]] = {}
    for path, value in zip(paths, values):
        groups.setdefault(path[0], []).append((path[1:], value))
    children = {key: nested(*zip(*group)) for key, group in groups.items()}
    return children if isinstance(paths[0][0], str) else tuple(children.values())


def part_of(nest: Any, paths: Sequence[Place] | None) -> Any:
    """The values at these paths, nested as they were. None stands for all."""
    if paths is None:
        return nest
    return nested(paths, [functools.reduce(operator.getitem, path, nest) for path in paths])


def identifiers(stem: str, paths: Sequence[Place]) -> list[str]:
    """A distinct name for each path, for an export's signature."""
    names = [re.sub(r"[^a-z0-9]", "_", "_".join(map(str, [stem, *path])).lower()) for path in paths]
    return names if len(set(names)) == len(names) else [f"{n}_{i}" for i, n in enumerate(names)]
