"""Logged steps as columns, whatever file they came from."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from rlhydra.datasets.origin import Origin
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError
from rlhydra.system.machine import usable_memory

CHUNK_ROWS = 1 << 16  # rows; checks go piece by piece, so that they need no second copy


class DatasetError(ConfigError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"Dataset {path}: {cause}")


@dataclass
class Table:
    """Rows in the order in which they were logged. Actions are in the environment's units."""

    path: Path
    observation: list[np.ndarray]
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    last: np.ndarray  # the row is its episode's last transition, or lies after it
    usable: np.ndarray  # the row is a whole transition
    # None where it is the following row's observation, which spares a copy of them all.
    next_observation: list[np.ndarray] | None = None
    has_successor: np.ndarray | None = None  # then: the following row is of the same episode
    spaces: Spaces | None = None  # if the file names them
    origin: Origin | None = None  # likewise
    guessed_ends: bool = False  # nothing marks time-outs, so they may lie elsewhere
    integer_actions: bool = False  # as the file has them
    reference_returns: tuple[float, float] | None = None
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # by the keys of env.extras

    def next_observations(self, rows: np.ndarray) -> list[np.ndarray]:
        if self.next_observation is not None:
            return [leaf[rows] for leaf in self.next_observation]
        # After a termination there may be none. Its value counts for nothing, so any will do.
        assert self.has_successor is not None
        return [leaf[rows + self.has_successor[rows]] for leaf in self.observation]

    def next_actions(self, rows: np.ndarray) -> np.ndarray:
        """The action that followed. At an episode's end none did, so the row's own stands in."""
        return self.action[rows + ~self.last[rows]]

    def episodes(self) -> np.ndarray:
        """Each row's episode, counted from 0."""
        closing = self.last & self.usable
        return np.cumsum(closing) - closing

    def size_in_bytes(self) -> int:
        return sum(column.nbytes for column in (*self._values(), *self.extras.values()))

    def sha256(self) -> str:
        digest, flags = hashlib.sha256(), (self.terminated, self.last, self.usable)
        for column in (*self._values(), *flags, *self.extras.values()):
            digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()

    def _values(self) -> list[np.ndarray]:
        return [*self.observation, *(self.next_observation or []), self.action, self.reward]


def arrays_in(group: Any) -> list[str]:
    """The names of those in an HDF5 group, and at any depth in its infos."""
    names = [name for name in group if hasattr(group.get(name), "dtype")]
    if hasattr(infos := group.get("infos"), "visit"):
        inner: list[str] = []
        infos.visit(inner.append)
        names += [f"infos/{name}" for name in inner if hasattr(infos[name], "dtype")]
    return names


def name_of_info(path: Path, key: str, present: Collection[str]) -> str:
    """Which of a file's arrays holds this key of `env.extras`."""
    for name in (f"infos/{key.replace('.', '/')}", f"infos/{key}", key):
        if name in present:
            return name
    infos = (name.removeprefix("infos/") for name in present if name.startswith("infos/"))
    listed = ", ".join(name.replace("/", ".") for name in infos)
    raise DatasetError(path, f"lacks {key} of env.extras; its infos have {listed or 'nothing'}")


def discontinuities(observation: np.ndarray, next_observation: np.ndarray) -> np.ndarray:
    """Rows that the following row does not go on from."""
    found = np.ones(len(observation), bool)
    for at in range(0, len(observation) - 1, CHUNK_ROWS):
        following = observation[at + 1 : at + 1 + CHUNK_ROWS]
        differs = following != next_observation[at : at + len(following)]
        found[at : at + len(following)] = differs.reshape(len(following), -1).any(1)
    return found


def require_free_memory(path: Path, size: int) -> None:
    if size > (available := min(psutil.virtual_memory().available, usable_memory()[0])):
        raise DatasetError(
            path,
            f"needs {size / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB are available",
        )
