"""Locks on files. The kernel lets go of one however its holder ends."""

import fcntl
import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from rlhydra.errors import RunDirectoryError

PATIENCE_SECONDS = 2.0  # a killed holder takes a moment to let go


class Lock:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def held(self, patience: float = PATIENCE_SECONDS) -> Iterator[None]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            file = self.path.open("a")
        except OSError as error:
            raise RunDirectoryError(f"Cannot write to {self.path.parent}: {error}") from None
        with file:
            deadline = time.monotonic() + patience
            while not _try_lock(file, fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise RunDirectoryError(f"{self.path.parent} is in use by another process")
                time.sleep(0.05)
            file.truncate(0)
            print(json.dumps([socket.gethostname(), os.getpid()]), file=file, flush=True)
            try:
                yield
            finally:
                file.truncate(0)

    def is_held(self) -> bool:
        try:
            with self.path.open() as file:
                return not _try_lock(file, fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def holder(self) -> tuple[str, int] | None:
        """The host and process id that hold the lock."""
        while self.is_held():
            if (text := self.path.read_text()).endswith("\n"):
                host, pid = json.loads(text)
                return host, pid
            time.sleep(0.01)  # it is just being taken or released
        return None


def _try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise RunDirectoryError(
            f"Cannot lock {file.name} ({error.strerror}). Use a file system that supports flock."
        ) from None
    return True
