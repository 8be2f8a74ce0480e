"""Writes that leave either the old content or the new, whenever the process dies."""

import errno
import json
import os
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from rlhydra.redaction import holds_secret

T = TypeVar("T")
Location = str | os.PathLike[str]  # a path as a user may give it
_DISK_FULL = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def retried(read: Callable[[], T]) -> T:
    """NFS answers ESTALE for a file that another node has just replaced."""
    for pause in (0.01, 0.1, 1.0):
        try:
            return read()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        time.sleep(pause)
    return read()


def read_bytes(path: Path) -> bytes:
    return retried(path.read_bytes)


def tail(path: Path, size: int = 4000) -> str:
    """The end of a log; nothing if it cannot be read."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, content: bytes, private: bool = False) -> None:
    """A file that holds a user's secret, such as the config it was typed into, is private too."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        partial.touch(0o600 if private or holds_secret(content) else 0o666)
        partial.write_bytes(content)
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
        sync_folder(partial)
        if path.exists():
            shutil.rmtree(_set_aside(path), ignore_errors=True)
            path.rename(_set_aside(path))
        partial.rename(path)
        _sync(path.parent)
        shutil.rmtree(_set_aside(path), ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def sync_folder(folder: Path) -> None:
    for entry in (*folder.rglob("*"), folder):
        _sync(entry)


@contextmanager
def plain_name(folder: Path) -> Iterator[Path]:
    """A name that outlasts a renaming, and has no [, * or ? for TensorFlow to take as a pattern."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield Path(f"/proc/self/fd/{descriptor}")
    except Exception as error:
        use_real_names(error)
        raise
    finally:
        os.close(descriptor)


def use_real_names(error: BaseException | None) -> None:
    """Replaces each `plain_name` that is still open, in the error and in its causes."""

    def real(value: Any) -> Any:
        if not isinstance(value, str | Path):
            return value
        return re.sub(r"/proc/self/fd/\d+", lambda name: os.path.realpath(name[0]), str(value))

    while error is not None:
        if "/proc/self/fd/" in str(error):
            error.args = tuple(map(real, error.args))
            for field in ("filename", "filename2", "_message"):  # the last is TensorFlow's
                if value := getattr(error, field, None):
                    setattr(error, field, real(value))
        error = error.__cause__ or error.__context__


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """For a file that is only ever replaced, and never changed in place."""
    try:
        os.link(source, target)
    except OSError:  # the file system has no links
        shutil.copy2(source, target)


def is_same_file(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False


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


def disk_full_message(error: BaseException | None) -> str | None:
    """The system's words for a full disk. TensorFlow and Reverb pass on no number."""
    while error is not None:
        if words := next((words for words in _DISK_FULL if words in str(error)), None):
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
