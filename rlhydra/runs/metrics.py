"""metrics.jsonl: one flat, strict JSON row per line."""

import json
import os
from pathlib import Path

import msgspec

from rlhydra.errors import RunDirectoryError
from rlhydra.system.files import read_bytes

Row = dict[str, float]
COUNTERS = ("env_steps", "updates", "seconds")  # every row has them
_ROW = msgspec.json.Decoder(dict[str, bool | int | float])


class MetricsFile:
    """Appends rows after the first `valid_bytes`, dropping those that a checkpoint never saw."""

    def __init__(self, path: Path, valid_bytes: int) -> None:
        size = path.stat().st_size if path.exists() else 0
        if size < valid_bytes:
            raise RunDirectoryError(
                f"{path} has {size} bytes, but the checkpoint counts on {valid_bytes}. "
                "Restore the file, or choose a new run_dir."
            )
        self._file = path.open("ab")
        self._file.truncate(valid_bytes)

    def write(self, row: Row) -> None:
        self._file.write(json.dumps(row, allow_nan=False).encode() + b"\n")
        self._file.flush()

    def sync(self) -> int:
        """Forces the rows to disk, and returns their size in bytes."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()


def read_rows(path: Path) -> list[Row]:
    """The complete rows; a live or killed run may have left half of one at the end."""
    if not path.exists():
        return []
    rows = []
    for number, line in enumerate(read_bytes(path).split(b"\n")[:-1], 1):
        try:
            rows.append(_ROW.decode(line))
        except msgspec.DecodeError as error:
            raise RunDirectoryError(f"Line {number} of {path} is damaged: {error}") from None
    return rows
