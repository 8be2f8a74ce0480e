"""What the user sees of one run. Everything else goes to its log."""

import logging
import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from rich import progress
from rich.console import Console

from rlhydra.config.schema import Config
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.metrics import Row

_PLAIN_LINE_SECONDS = 10.0


class Display(logging.Handler):
    """A progress bar on a terminal and plain lines elsewhere, with rlhydra's warnings between."""

    def __init__(self, config: Config) -> None:
        super().__init__(logging.WARNING)
        self._enabled = config.logging.progress
        self._total, self._unit = config.budget, config.unit
        self._latest: Row = {}
        self._next_line = 0.0
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=None),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(),
            disable=not (self._enabled and sys.stdout.isatty()),
            refresh_per_second=2,
            redirect_stderr=False,
            expand=True,
        )
        self._task = self._bar.add_task("starting", total=self._total)

    @contextmanager
    def showing(self) -> Iterator[None]:
        logger = logging.getLogger("rlhydra")
        logger.addHandler(self)
        if not self._bar.disable:
            self._bar.start()
        try:
            yield
        finally:
            if not self._bar.disable:
                self._bar.stop()
            logger.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())

    def show(self, done: int, row: Row | None) -> None:
        self._latest |= row or {}
        if not self._bar.disable:
            self._bar.update(self._task, completed=done, description=self._line(done))
        elif self._enabled and row and (time.monotonic() > self._next_line or "eval/return" in row):
            self._next_line = time.monotonic() + _PLAIN_LINE_SECONDS
            say(self._line(done))

    def _line(self, done: int) -> str:
        unit = self._unit.removeprefix("env_")
        parts = [f"{done:,}/{self._total:,} {unit}"]
        for label, name in (("return", "train/return"), ("eval", "eval/return")):
            if name in self._latest:
                parts.append(f"{label} {self._latest[name]:,.1f}")
        if speed := self._latest.get(f"speed/{self._unit}_per_second"):
            left = duration(max(0, self._total - done) / speed)
            parts += [f"{speed:,.0f} {unit}/s", f"{left} left"]
        return "  ".join(parts)


def say(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError:  # a closed pipe or terminal must not cost a run
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def summary(directory: RunDirectory) -> str:
    run = directory.manifest()
    lines = [
        f"{run.status.capitalize()} at {run.env_steps:,} steps and {run.updates:,} "
        f"updates, after {duration(run.seconds)}"
    ]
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
