"""What the user sees of one run. Everything else goes to its log."""

import io
import logging
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from rlhydra.runs.directory import RunDirectory


def say(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError:  # a closed pipe or terminal must not cost a run
        _to_nowhere(sys.stdout.fileno())


class _Unfailing(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except OSError:
            _to_nowhere(self.fileno())
            return len(data)


def ignore_closed_output() -> None:
    """From now on nothing that is printed can raise, whoever prints it: rich, or an environment."""
    for number, name in enumerate(("stdout", "stderr"), 1):
        if (stream := getattr(sys, name)) is not getattr(sys, f"__{name}__"):
            continue  # the caller's own
        if stream is None:  # it was closed, so a file of the run's could get its number
            _to_nowhere(number)
        else:
            stream.flush()
        buffer = io.BufferedWriter(_Unfailing(number, "w", closefd=False))
        encoding = stream.encoding if stream else None
        text = io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)
        setattr(sys, name, text)


def _to_nowhere(number: int) -> None:
    if (opened := os.open(os.devnull, os.O_WRONLY)) != number:
        os.dup2(opened, number)
        os.close(opened)


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def summary(directory: RunDirectory) -> str:
    run = directory.manifest()
    lines = [
        f"{run.status.capitalize()} at {run.env_steps:,} steps and {run.updates:,} "
        f"updates, after {duration(run.seconds)}"
    ]
    if run.stop_reason:
        lines.append(f"A callback stopped it: {run.stop_reason}")
    if run.finished and run.error:
        lines.append(f"This result stands. {run.error.partition(':')[0]}; resume to go on with it.")
    if run.eval_return is not None:
        lines.append(f"Evaluation return: {run.eval_return:,.1f}")
    lines.append(f"Run directory: {directory.path}")
    if run.status == "interrupted":
        lines.append(f"To go on: rlhydra resume {shlex.quote(str(directory.path))}")
    return "\n".join(lines)


@contextmanager
def stderr_to(path: Path) -> Iterator[None]:
    """Sends the descriptor itself to a file, because TensorFlow and Reverb write to it from C++."""
    sys.stderr.flush()
    original = os.dup(2)
    with path.open("a", buffering=1, encoding="utf-8") as file:
        handler = logging.StreamHandler(file)
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger = logging.getLogger("rlhydra")
        level, propagating = logger.level, logger.propagate
        logger.setLevel(logging.INFO)
        logger.propagate = False
        logger.addHandler(handler)
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            with suppress(OSError):  # on a full disk, the user must get standard error back
                sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            logger.removeHandler(handler)
            logger.setLevel(level)
            logger.propagate = propagating
