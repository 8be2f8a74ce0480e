"""D4RL's flat arrays, in an HDF5 or an .npz file."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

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
        sizes = (
            column.size * np.dtype(_stored_type(column)).itemsize for column in columns.values()
        )
        require_free_memory(path, sum(sizes))
        return flat_table(path, columns.items(), settings, time_limit)


def read_npz(path: Path, settings: Dataset, time_limit: int | None, extras: Sequence[str]) -> Table:
    with np.load(path, allow_pickle=False) as file:
        sizes = {one.filename.removesuffix(".npy"): one.file_size for one in file.zip.filelist}
        names = _names(path, sizes, settings, extras)
        require_free_memory(path, sum(sizes[name] for name in names.values()))
        columns = ((key, file[name]) for key, name in names.items())
        return flat_table(path, columns, settings, time_limit)


def _stored_type(column: Any) -> type:
    """Images stay bytes, and everything else becomes float32."""
    return np.uint8 if column.dtype == np.uint8 and column.ndim > 1 else np.float32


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
    path: Path, columns: Iterable[tuple[str, Any]], settings: Dataset, time_limit: int | None
) -> Table:
    """From arrays under D4RL's names. `time_limit` is the environment's."""
    arrays: dict[str, np.ndarray] = {}
    integers = False
    for key, column in columns:  # one by one, so that no more than one is held twice
        integers |= key == "actions" and column.dtype.kind in "iu"
        # HDF5 converts numbers as it reads, but keeps booleans as an enumeration.
        source = column[()] if column.dtype == bool else column
        arrays[key] = np.asarray(source, _stored_type(column))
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
    extras = {key: array.astype(np.float32, copy=False) for key, array in extras_in(arrays).items()}
    common = path, [observation], arrays["actions"], _column(path, arrays, "rewards"), terminated
    table = functools.partial(Table, *common, integer_actions=integers, extras=extras)
    if following is not None:
        return table(ends, np.ones(count, bool), [following])
    ends[-1] = True
    usable = terminated | ~ends  # a time-out's next observation was never logged
    last = ends | ~np.append(usable[1:], False)
    return table(last, usable, has_successor=~ends, guessed_ends=guessed)


def _column(path: Path, arrays: Mapping[str, np.ndarray], key: str) -> np.ndarray:
    if arrays[key].shape[1:] not in ((), (1,)):
        raise DatasetError(path, f"{key} have the shape {arrays[key].shape}, not [N] or [N, 1]")
    return arrays[key].reshape(-1)


def _flags(path: Path, arrays: Mapping[str, np.ndarray], key: str) -> np.ndarray:
    values = _column(path, arrays, key)
    if len(odd := np.flatnonzero((values != 0) & (values != 1))):
        raise DatasetError(path, f"{key} must be 0 or 1, but row {odd[0]} is {values[odd[0]]}")
    return values == 1
