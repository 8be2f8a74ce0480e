"""Which files the user's code opens in this process, as Python's audit events tell.

Only paths are noted here. What a library opens in C, and what another program opens, is not seen.
"""

import functools
import os
import socket
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any, Literal

Mode = Literal["r", "r+", "w"]
Opened = dict[bytes, Mode]  # by absolute path; as bytes, since not every name is text

_EVENTS = frozenset(["open", "os.rename", "os.link", "os.symlink", "sqlite3.connect"])
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_CODE = (b".py", b".pyc", b".so")
_LIBRARY = tuple({f"{place(sysconfig.get_path('stdlib'))}/" for place in (str, os.path.realpath)})
_watches: list["Watch"] = []


class Watch:
    """Collects paths until they are taken."""

    def __init__(self) -> None:
        self.began_ns = time.time_ns()
        self.opened: Opened = {}
        self.journal: Path | None = None
        self._written: set[bytes] = set()

    def take(self) -> Opened:
        taken, self.opened = self.opened, {}
        return dict(taken)  # another thread may still be adding to it

    def note(self, path: bytes, mode: Mode) -> None:
        if path in self._written:
            return
        if mode == "w":
            self._written.add(path)
            self._enter(path)
        if mode != "r" or path not in self.opened:
            self.opened[path] = mode

    def keep_journal(self, folder: Path) -> None:
        """Each file is listed there before it is written, so that no kill can hide a write."""
        self.journal = folder
        for path in list(self._written):
            self._enter(path)

    def _enter(self, path: bytes) -> None:
        if self.journal:
            with suppress(OSError):
                add_to_journal(self.journal, path)


def add_to_journal(folder: Path, path: bytes) -> None:
    folder.mkdir(exist_ok=True)
    # One for each machine, since NFS may lose one of two appends.
    with (folder / socket.gethostname()).open("ab") as file:
        file.write(b"\0" + os.path.realpath(path))


def read_journal(folder: Path) -> set[bytes]:
    """The real paths."""
    paths: set[bytes] = set()
    with suppress(OSError):
        for file in folder.iterdir():
            paths.update(file.read_bytes().split(b"\0"))
    return paths - {b""}


@contextmanager
def watching(inherit: bool = False) -> Iterator[Watch]:
    """With `inherit`, it begins with what an enclosing one has seen."""
    _install_hook()
    watch = Watch()
    for outer in _watches[-1:] if inherit else ():
        watch.began_ns = outer.began_ns
        for path, mode in dict(outer.opened).items():
            watch.note(path, mode)
    _watches.append(watch)
    try:
        yield watch
    finally:
        _watches.remove(watch)


def note_opened(opened: Opened) -> None:
    """What another process has opened on behalf of this one."""
    for watch in _watches:
        for path, mode in opened.items():
            watch.note(path, mode)


def current_journal() -> Path | None:
    return _watches[-1].journal if _watches else None


def is_library(path: str) -> bool:
    """Whether an absolute path belongs to Python or to an installed package."""
    return path.startswith(_LIBRARY) or "/site-packages/" in path or "/dist-packages/" in path


@functools.cache  # a hook cannot be removed
def _install_hook() -> None:
    sys.addaudithook(_hook)


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    # Python calls this for every event, id() among them, so it does as little as it can.
    if event in _EVENTS and _watches:
        try:  # noqa: SIM105 - suppress costs more
            _on_event(event, arguments, sys._getframe().f_back)
        except (OSError, TypeError, ValueError):  # the call itself will say what is wrong
            pass


def _on_event(event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
    mode: Mode
    if event == "open":
        target, flags = arguments[0], arguments[2]
        mode = "w" if flags & _WRITING else "r+" if flags & os.O_RDWR else "r"
    elif event == "sqlite3.connect":
        target, mode = arguments[0], "r+"
    else:
        target, mode = arguments[1], "w"
    if isinstance(target, int) or (path := os.fsencode(target)).endswith(_CODE):
        return
    if _is_for_the_user(frame):
        folder = b"" if path.startswith(b"/") else os.getcwdb() + b"/"  # noqa: PTH109 - quicker
        note_opened({folder + path: mode})


def _is_for_the_user(frame: FrameType | None) -> bool:
    """By the nearest caller that is no library. An installed environment counts as the user's."""
    while frame:
        package, file = frame.f_globals.get("__package__") or "", frame.f_code.co_filename
        if package == "rlhydra" or package.startswith("rlhydra."):
            return package.startswith("rlhydra.envs")
        elif file.startswith("<frozen importlib"):  # a library reads its own settings
            return False
        elif not (file.startswith("<") or is_library(file)) or file.startswith("<ipython"):
            return True
        frame = frame.f_back
    return True  # a thread of a pool
