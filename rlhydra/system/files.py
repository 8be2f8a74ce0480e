"""Writes that leave either the old content or the new, whenever the process dies."""

import errno
import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def write_text(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(text, encoding="utf-8")
        _sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, values: Any) -> None:
    write_text(path, json.dumps(values, indent=2, allow_nan=False) + "\n")


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `path` once it is complete on disk."""
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        for entry in (*partial.rglob("*"), partial):
            _sync(entry)
        if path.exists():
            shutil.rmtree(_set_aside(path), ignore_errors=True)
            path.rename(_set_aside(path))
        partial.rename(path)
        _sync(path.parent)
        shutil.rmtree(_set_aside(path), ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def plain_name(folder: Path) -> Iterator[Path]:
    """Another name for `folder`, because TensorFlow reads [, * and ? in a path as a pattern."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def is_taken(path: Path) -> bool:
    """Whether `replacing_folder` would destroy anything there."""
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def current_folder(path: Path) -> Path:
    """`path`, or its last content if `replacing_folder` died between its two renames."""
    return _set_aside(path) if not path.exists() and _set_aside(path).exists() else path


def crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 22):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def is_sound_file(path: Path, checksum: int) -> bool:
    return path.is_file() and crc32(path) == checksum


def lack_of_room(error: BaseException | None) -> str | None:
    """The system's words for a full disk. TensorFlow and Reverb pass on no number."""
    while error is not None:
        if words := next((words for words in _NO_ROOM if words in str(error)), None):
            return words
        error = error.__cause__ or error.__context__
    return None


def _set_aside(path: Path) -> Path:
    return path.with_name(f".{path.name}.previous")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
