"""Finds out a dataset's format, and reads it."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import h5py
import msgspec

from rlhydra.config.schema import Dataset
from rlhydra.datasets.brac import read_brac
from rlhydra.datasets.d4rl import read_hdf5, read_npz
from rlhydra.datasets.minari import folder_of, read_minari
from rlhydra.datasets.table import DatasetError, Table


def read_table(settings: Dataset, time_limit: int | None, extras: Sequence[str] = ()) -> Table:
    path = folder_of(settings.id) if settings.id else Path(str(settings.path)).expanduser()
    if settings.id and not path.exists():
        raise DatasetError(
            path,
            'does not exist; fetch it with: pip install "minari[hf]" && '
            f"minari download {settings.id}",
        )
    try:
        return _read(path, settings, time_limit, extras)
    except (
        OSError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        msgspec.ValidationError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise DatasetError(path, f"is damaged, truncated or not numeric ({error})") from None


def _read(path: Path, settings: Dataset, time_limit: int | None, extras: Sequence[str]) -> Table:
    if path.name in ("main_data.hdf5", "metadata.json") and path.exists():
        path = path.parent
    for folder in (path, path / "data"):
        if (folder / "metadata.json").is_file():
            return read_minari(folder, extras)
    in_pair = path.suffix == ".index" or path.suffix.startswith(".data-")
    for prefix in (path.with_suffix("") if in_pair else path, path / "data"):
        if Path(f"{prefix}.index").is_file():
            if extras:
                raise DatasetError(path, "is a BRAC checkpoint, which holds no env.extras")
            return read_brac(prefix, settings, time_limit)
    if not path.exists():
        raise DatasetError(path, "does not exist")
    if path.is_file():
        with path.open("rb") as file:
            opening = file.read(2)
        if not opening:
            raise DatasetError(path, "is an empty file")
        if opening == b"PK":
            return read_npz(path, settings, time_limit, extras)
        if h5py.is_hdf5(path):
            return read_hdf5(path, settings, time_limit, extras)
    raise DatasetError(path, "is not Minari, D4RL HDF5, a BRAC checkpoint or .npz")
