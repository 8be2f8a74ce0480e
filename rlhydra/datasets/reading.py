"""Finds out a dataset's format, and reads it."""

import zipfile
import zlib
from pathlib import Path

import h5py

from rlhydra.config.schema import Dataset
from rlhydra.datasets.brac import read_brac
from rlhydra.datasets.d4rl import read_hdf5, read_npz
from rlhydra.datasets.minari import folder_of, read_minari
from rlhydra.datasets.table import DatasetError, Table


def read_table(settings: Dataset, time_limit: int | None) -> Table:
    path = folder_of(settings.id) if settings.id else Path(str(settings.path)).expanduser()
    if settings.id and not path.exists():
        raise DatasetError(path, f"does not exist; fetch it with: minari download {settings.id}")
    try:
        return _read(path, settings.max_episode_steps or time_limit, settings.episode_terminals)
    except (
        OSError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise DatasetError(path, f"is damaged, truncated or not numeric ({error})") from None


def _read(path: Path, time_limit: int | None, episode_terminals: bool) -> Table:
    if path.name in ("main_data.hdf5", "metadata.json") and path.exists():
        path = path.parent
    for folder in (path, path / "data"):
        if (folder / "metadata.json").is_file():
            return read_minari(folder)
    in_pair = path.suffix == ".index" or path.suffix.startswith(".data-")
    for prefix in (path.with_suffix("") if in_pair else path, path / "data"):
        if Path(f"{prefix}.index").is_file():
            return read_brac(prefix)
    if not path.exists():
        raise DatasetError(path, "does not exist")
    if path.is_file():
        with path.open("rb") as file:
            opening = file.read(2)
        if not opening:
            raise DatasetError(path, "is an empty file")
        if opening == b"PK":
            return read_npz(path, time_limit, episode_terminals)
        if h5py.is_hdf5(path):
            return read_hdf5(path, time_limit, episode_terminals)
    raise DatasetError(path, "is not Minari, D4RL HDF5, a BRAC checkpoint or .npz")
