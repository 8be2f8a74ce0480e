"""Standard output and error, made so that printing can neither raise nor show a secret."""

import contextlib
import gc
import io
import os
import sys
from collections.abc import Iterator
from typing import Any

from rlhydra.redaction import masked_text


class _Unfailing(io.FileIO):
    def write(self, data: Any) -> int:
        text = masked_text(bytes(data).decode(errors="surrogateescape"))
        left = text.encode(errors="surrogateescape")
        try:
            while left:
                left = left[super().write(left) or len(left) :]
        except OSError:
            to_nowhere(self.fileno())
        return len(data)


def guard_output() -> None:
    """For the rest of the process, whoever prints: we, rich, or an environment."""
    for number, name in enumerate(("stdout", "stderr"), 1):
        if (stream := getattr(sys, name)) is not getattr(sys, f"__{name}__"):
            continue  # the caller's own
        if stream is None:  # it was closed, so a file of the run's could get its number
            to_nowhere(number)
        else:
            stream.flush()
        setattr(sys, name, guarded(number, stream.encoding if stream else None))


def guarded(number: int, encoding: str | None) -> io.TextIOWrapper:
    buffer = io.BufferedWriter(_Unfailing(number, "w", closefd=False))
    return io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)


@contextlib.contextmanager
def quiet_imports() -> Iterator[None]:
    """Hides start-up notices, and spares the collector's passes over objects that all stay."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        # A stream that forwards again afterwards, because log handlers keep hold of it.
        with contextlib.redirect_stderr(muted := _Muted()):
            yield
    finally:
        muted.on = False
        if collecting:
            gc.enable()


class _Muted(io.TextIOBase):
    on = True

    def write(self, text: str) -> int:
        return len(text) if self.on or not sys.__stderr__ else sys.__stderr__.write(text)


def to_nowhere(number: int) -> None:
    if (opened := os.open(os.devnull, os.O_WRONLY)) != number:
        os.dup2(opened, number)
        os.close(opened)
