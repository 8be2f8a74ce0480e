"""D4RL's flat arrays, in an HDF5 or an .npz file."""

import logging
import math
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from rlhydra.datasets.table import (
    DatasetError,
    Table,
    discontinuities,
    require_free_memory,
    stored_type,
)

_REQUIRED = ("observations", "actions", "rewards", "terminals")
_OPTIONAL = ("timeouts", "next_observations", "episode_terminals")
log = logging.getLogger(__name__)


def read_hdf5(path: Path, time_limit: int | None, episode_terminals: bool = True) -> Table:
    with h5py.File(path, "r", locking=False) as file:
        present = [key for key in file if isinstance(file.get(key), h5py.Dataset)]
        columns = {key: file[key] for key in _keys(path, present, episode_terminals)}
        types = {key: stored_type(column.dtype, column.shape) for key, column in columns.items()}
        require_free_memory(
            path, sum(math.prod(columns[k].shape) * np.dtype(t).itemsize for k, t in types.items())
        )
        arrays: dict[str, np.ndarray] = {}
        for key, column in columns.items():
            # HDF5 converts numbers as it reads, but keeps booleans as an enumeration.
            source = column if column.dtype == bool else column.astype(types[key])
            arrays[key] = np.asarray(source[()], types[key])
        integers = columns["actions"].dtype.kind in "iu"
    return replace(_table(path, arrays, time_limit), integer_actions=integers)


def read_npz(path: Path, time_limit: int | None, episode_terminals: bool = True) -> Table:
    with zipfile.ZipFile(path) as archive:
        sizes = {entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.filelist}
    keys = _keys(path, sizes, episode_terminals)
    require_free_memory(path, sum(sizes[key] for key in keys))
    arrays = {}
    with np.load(path, allow_pickle=False) as file:
        for key in keys:
            column = file[key]
            arrays[key] = column.astype(stored_type(column.dtype, column.shape), copy=False)
            if key == "actions":
                integers = column.dtype.kind in "iu"
    return replace(_table(path, arrays, time_limit), integer_actions=integers)


def _keys(path: Path, present: Collection[str], episode_terminals: bool) -> list[str]:
    if missing := [key for key in _REQUIRED if key not in present]:
        raise DatasetError(
            path, f"lacks {', '.join(missing)}; it has {', '.join(present) or 'no arrays'}"
        )
    wanted = (*_REQUIRED, *(_OPTIONAL if episode_terminals else _OPTIONAL[:-1]))
    return [key for key in wanted if key in present]


def _table(path: Path, arrays: Mapping[str, np.ndarray], time_limit: int | None) -> Table:
    lengths = {key: len(np.atleast_1d(array)) for key, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise DatasetError(
            path, "has unequal lengths: " + ", ".join(f"{k} {n}" for k, n in lengths.items())
        )
    if not (count := lengths["rewards"]):
        raise DatasetError(path, "holds no transitions")
    observation, terminated = arrays["observations"], _flags(path, arrays, "terminals")
    # d3rlpy's episode_terminals mark every end, whether by a termination or by a time limit.
    marks = [
        _flags(path, arrays, key) for key in ("timeouts", "episode_terminals") if key in arrays
    ]
    timed_out = np.any([np.zeros(count, bool), *marks], 0)
    common = path, [observation], arrays["actions"], _column(path, arrays, "rewards"), terminated
    if (following := arrays.get("next_observations")) is not None:
        if following.shape != observation.shape:
            raise DatasetError(
                path, f"next_observations have the shape {following.shape}, not {observation.shape}"
            )
        last = terminated | timed_out | discontinuities(observation, following)
        return Table(*common, last, np.ones(count, bool), [following])
    if not marks:
        timed_out = _timeouts(path, terminated, time_limit)
    closes = terminated | timed_out
    closes[-1] = True
    usable = terminated | ~closes  # a time-out's next observation was never logged
    last = closes | ~np.append(usable[1:], False)
    return Table(*common, last, usable, has_successor=~closes)


def _column(path: Path, arrays: Mapping[str, np.ndarray], key: str) -> np.ndarray:
    if arrays[key].shape[1:] not in ((), (1,)):
        raise DatasetError(path, f"{key} have the shape {arrays[key].shape}, not [N] or [N, 1]")
    return arrays[key].reshape(-1)


def _flags(path: Path, arrays: Mapping[str, np.ndarray], key: str) -> np.ndarray:
    values = _column(path, arrays, key)
    if len(odd := np.flatnonzero((values != 0) & (values != 1))):
        raise DatasetError(path, f"{key} must be 0 or 1, but row {odd[0]} is {values[odd[0]]}")
    return values == 1


def _timeouts(path: Path, terminated: np.ndarray, time_limit: int | None) -> np.ndarray:
    source = f"Dataset {path} has neither timeouts nor next_observations"
    if time_limit is None:
        log.warning(
            "%s, so only terminals end its episodes. See dataset.max_episode_steps.", source
        )
        return np.zeros_like(terminated)
    log.warning("%s, so its episodes are taken to end after %d steps.", source, time_limit)
    rows = np.arange(len(terminated))
    since = np.maximum.accumulate(np.where(np.roll(terminated, 1), rows, 0))
    return (rows - since + 1) % time_limit == 0
