"""A run's progress, as the user sees it."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from rlhydra.config.schema import Config
from rlhydra.engine.callbacks import Callback, LiveRun
from rlhydra.launchers.terminal.console import duration, say
from rlhydra.runs.metrics import Row

_PLAIN_LINE_SECONDS = 10.0


class Display(logging.Handler, Callback):
    """A progress bar on a terminal and plain lines elsewhere, with rlhydra's warnings between."""

    def __init__(self, config: Config) -> None:
        super().__init__(logging.WARNING)
        self._enabled = config.logging.progress
        self._total, self._unit = config.budget, config.unit
        self._pretraining = config.train.pretrain_updates
        self._latest: Row = {}
        self._next_line = 0.0
        is_debugged = config.train.may_be_eager  # a bar would draw over the debugger
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=None),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(),
            disable=is_debugged or not (self._enabled and sys.stdout and sys.stdout.isatty()),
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

    def on_iteration(self, run: LiveRun) -> None:
        if not self._bar.disable:
            self._bar.update(self._task, completed=run.progress, description=self._line(run))

    on_start = on_iteration

    def on_row(self, row: Row, run: LiveRun) -> None:
        self._latest |= row
        if not self._bar.disable:
            self.on_iteration(run)
        elif self._enabled and (time.monotonic() > self._next_line or "eval/return" in row):
            self._next_line = time.monotonic() + _PLAIN_LINE_SECONDS
            say(self._line(run))

    def _line(self, run: LiveRun) -> str:
        done, total, key = run.progress, self._total, self._unit
        if self._pretraining and not run.env_steps:
            done, total, key = run.updates, self._pretraining, "updates"
        unit = key.removeprefix("env_")
        parts = [f"{done:,}/{total:,} {unit}"]
        for label, name in (("return", "train/return"), ("eval", "eval/return")):
            if name in self._latest:
                parts.append(f"{label} {self._latest[name]:,.1f}")
        if speed := self._latest.get(f"speed/{key}_per_second"):
            left = duration(max(0, total - done) / speed)
            parts += [f"{speed:,.0f} {unit}/s", f"{left} left"]
        return "  ".join(parts)
