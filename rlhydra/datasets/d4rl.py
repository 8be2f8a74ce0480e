"""D4RL's flat arrays, in an HDF5 or an .npz file."""

import math
import re
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from rlhydra.config.schema import Dataset
from rlhydra.datasets.episode_ends import steps_into_episode, true_terminations
from rlhydra.datasets.table import (
    DatasetError,
    Table,
    arrays_in,
    discontinuities,
    name_of_info,
    require_free_memory,
    stored_type,
)
from rlhydra.envs.columns import as_extras, extras_in

_REQUIRED = ("observations", "actions", "rewards", "terminals")
_OPTIONAL = ("timeouts", "next_observations", "episode_terminals")
# D4RL's names, and those that follow Gymnasium's words.
_SPELLINGS = {
    "terminals": r"terminat(ions?|eds?)",
    "timeouts": r"time_?outs?|(TimeLimit\.)?truncat(ions?|eds?)",
}


def read_hdf5(
    path: Path, settings: Dataset, time_limit: int | None, extras: Sequence[str]
) -> Table:
    with h5py.File(path, "r", locking=False) as file:
        names = _names(path, arrays_in(file), settings, extras)
        columns = {key: file[name] for key, name in names.items()}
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
    return replace(flat_table(path, arrays, settings, time_limit), integer_actions=integers)


def read_npz(path: Path, settings: Dataset, time_limit: int | None, extras: Sequence[str]) -> Table:
    with zipfile.ZipFile(path) as archive:
        sizes = {entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.filelist}
    names = _names(path, sizes, settings, extras)
    require_free_memory(path, sum(sizes[name] for name in names.values()))
    arrays = {}
    with np.load(path, allow_pickle=False) as file:
        for key, name in names.items():
            column = file[name]
            arrays[key] = column.astype(stored_type(column.dtype, column.shape), copy=False)
            if key == "actions":
                integers = column.dtype.kind in "iu"
    return replace(flat_table(path, arrays, settings, time_limit), integer_actions=integers)


def _names(
    path: Path, present: Collection[str], settings: Dataset, extras: Sequence[str]
) -> dict[str, str]:
    """The file's names of the arrays to read, by D4RL's and by the extras' columns."""
    names = {}
    for key in (*_REQUIRED, *(_OPTIONAL if settings.episode_terminals else _OPTIONAL[:-1])):
        others = (name for name in present if re.fullmatch(_SPELLINGS.get(key, key), name, re.I))
        if name := key if key in present else min(others, default=None):
            names[key] = name
    if missing := [key for key in _REQUIRED if key not in names]:
        raise DatasetError(
            path, f"lacks {', '.join(missing)}; it has {', '.join(present) or 'no arrays'}"
        )
    return names | as_extras({key: name_of_info(path, key, present) for key in extras})


def flat_table(
    path: Path, arrays: Mapping[str, np.ndarray], settings: Dataset, time_limit: int | None
) -> Table:
    """From arrays under D4RL's names. `time_limit` is the environment's."""
    lengths = {key: len(np.atleast_1d(array)) for key, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise DatasetError(
            path, "has unequal lengths: " + ", ".join(f"{k} {n}" for k, n in lengths.items())
        )
    if not (count := lengths["rewards"]):
        raise DatasetError(path, "holds no transitions")
    observation, following = arrays["observations"], arrays.get("next_observations")
    # d3rlpy's episode_terminals mark every end, whether by a termination or by a time limit.
    marks = ("terminals", "timeouts", "episode_terminals")
    flags = {key: _flags(path, arrays, key) for key in marks if key in arrays}
    ends = np.any(list(flags.values()), 0)
    limit, guessed = settings.max_episode_steps or time_limit, False
    if following is not None:
        if following.shape != observation.shape:
            raise DatasetError(
                path, f"next_observations have the shape {following.shape}, not {observation.shape}"
            )
        ends |= discontinuities(observation, following)
    elif len(flags) == 1:
        steps = steps_into_episode(ends)
        guessed = not settings.max_episode_steps and steps.max() > (limit or 0)
        ends |= steps % (limit or count + 1) == 0
    terminated = true_terminations(
        path, settings, flags["terminals"], flags.get("timeouts"), ends, limit
    )
    common = path, [observation], arrays["actions"], _column(path, arrays, "rewards"), terminated
    extras = {key: array.astype(np.float32, copy=False) for key, array in extras_in(arrays).items()}
    if following is not None:
        return Table(*common, ends, np.ones(count, bool), [following], extras=extras)
    ends[-1] = True
    usable = terminated | ~ends  # a time-out's next observation was never logged
    last = ends | ~np.append(usable[1:], False)
    return Table(*common, last, usable, has_successor=~ends, guessed_ends=guessed, extras=extras)


def _column(path: Path, arrays: Mapping[str, np.ndarray], key: str) -> np.ndarray:
    if arrays[key].shape[1:] not in ((), (1,)):
        raise DatasetError(path, f"{key} have the shape {arrays[key].shape}, not [N] or [N, 1]")
    return arrays[key].reshape(-1)


def _flags(path: Path, arrays: Mapping[str, np.ndarray], key: str) -> np.ndarray:
    values = _column(path, arrays, key)
    if len(odd := np.flatnonzero((values != 0) & (values != 1))):
        raise DatasetError(path, f"{key} must be 0 or 1, but row {odd[0]} is {values[odd[0]]}")
    return values == 1
