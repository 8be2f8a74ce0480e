"""Steps as one record of named arrays, from the environment to the update.

Each array is a column, whose first axis is time:

    observation0, observation1, ...    one for each leaf of the observation
    next_observation0, ...             at an episode's end, its true final observation
    action, reward
    first, terminated, truncated       the step opens its episode, or ends it
    state0, ...                        a recurrent policy's memories before the step
    extra_NAME                         whatever the environment, the policy or a dataset adds

Messages, stores, views and checkpoints carry a column without knowing its name.
"""

from collections.abc import Mapping, Sequence
from typing import TypeVar
from urllib.parse import quote, unquote

import numpy as np

T = TypeVar("T")
Steps = dict[str, np.ndarray]
OBSERVATION, NEXT_OBSERVATION, STATE = "observation", "next_observation", "state"
_EXTRA = "extra_"


def by_number(stem: str, values: Sequence[T]) -> dict[str, T]:
    return {f"{stem}{at}": value for at, value in enumerate(values)}


def numbered(columns: Mapping[str, T], stem: str) -> list[T]:
    """The reverse of `by_number`."""
    found: list[T] = []
    while (name := f"{stem}{len(found)}") in columns:
        found.append(columns[name])
    return found


def as_extras(values: Mapping[str, T]) -> dict[str, T]:
    """Names are quoted, since a checkpoint's files are named after columns."""
    return {_EXTRA + quote(name, safe=""): value for name, value in values.items()}


def extras_in(columns: Mapping[str, T]) -> dict[str, T]:
    """The reverse of `as_extras`."""
    pairs = ((name, value) for name, value in columns.items() if name.startswith(_EXTRA))
    return {unquote(name.removeprefix(_EXTRA)): value for name, value in pairs}
