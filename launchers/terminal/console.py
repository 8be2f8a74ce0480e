"""What the user sees of one run. Everything else goes to its log."""

import functools
import logging
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, suppress
from datetime import timedelta
from pathlib import Path

from rlhydra.launchers.stored_command import debug_command
from rlhydra.redaction import masked_text
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.streams import guarded, to_nowhere


def say(text: str) -> None:
    try:
        print(masked_text(text), flush=True)
    except OSError:  # a closed pipe or terminal must not cost a run
        to_nowhere(sys.stdout.fileno())


class _MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return masked_text(super().format(record))


@functools.cache
def say_once(text: str | None) -> None:
    if text:
        say(text)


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
    if directory.is_debug_copy:  # which is about to be removed
        return "\n".join(lines)
    lines.append(f"Run directory: {directory.path}")
    if run.status == "interrupted":
        lines.append(f"To go on: rlhydra resume {shlex.quote(str(directory.path))}")
    if command := debug_command(directory):
        lines.append(f"To stop at the NaN in plain Python: {command}")
    return "\n".join(lines)


@contextmanager
def stderr_to(path: Path) -> Iterator[None]:
    """Sends the descriptor itself to a file, because TensorFlow and Reverb write to it from C++."""
    sys.stderr.flush()
    original = os.dup(2)
    with path.open("a", buffering=1, encoding="utf-8") as file:
        handler = logging.StreamHandler(file)
        handler.setFormatter(_MaskingFormatter("%(asctime)s %(levelname)s %(message)s"))
        logger = logging.getLogger("rlhydra")
        level, propagating = logger.level, logger.propagate
        logger.setLevel(logging.INFO)
        logger.propagate = False
        logger.addHandler(handler)
        os.dup2(file.fileno(), 2)
        try:
            is_bare = sys.stderr is sys.__stderr__  # in a user's script
            with redirect_stderr(guarded(2, "utf-8")) if is_bare else nullcontext():
                yield
        finally:
            with suppress(OSError):  # on a full disk, the user must get standard error back
                sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            logger.removeHandler(handler)
            logger.setLevel(level)
            logger.propagate = propagating
