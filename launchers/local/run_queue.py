"""Runs side by side on this machine, each on cores of its own."""

import contextlib
import os
import signal
from collections import deque
from typing import NamedTuple

from rlhydra.config.schema import InProcess, Local
from rlhydra.launchers.local.children import Child
from rlhydra.launchers.roles.background import record_end, start_learner
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.machine import usable_cores


class _Running(NamedTuple):
    run: RunDirectory
    child: Child
    cores: list[int]


class LocalQueue:
    def __init__(self) -> None:
        allowed = sorted(os.sched_getaffinity(0))
        self._free = allowed[: usable_cores()]
        self._total = len(self._free)
        # Under a quota the cores are shared with strangers, so the kernel should choose.
        self._pins = self._total == len(allowed)
        self._waiting: deque[tuple[RunDirectory, InProcess]] = deque()
        self._running: list[_Running] = []
        self._stopping = False

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def add(self, run: RunDirectory, settings: InProcess) -> None:
        self._waiting.append((run, settings))

    def poll(self) -> None:
        for entry in list(self._running):
            if (code := entry.child.process.poll()) is not None:
                entry.child.kill()
                record_end(entry.run, code, self._stopping or bool(entry.run.cancellation()))
                self._running.remove(entry)
                self._free += entry.cores
        while self._waiting:
            run, settings = self._waiting[0]
            if self._stopping or run.cancellation():
                record_end(run, 0, stopping=True)
            elif (count := self._share(settings)) <= len(self._free):
                self._start(run, count)
            else:
                return
            self._waiting.popleft()

    def stop(self) -> None:
        """Tells every run to save and exit, and starts no more."""
        self._stopping = True
        for entry in self._running:
            entry.child.process.send_signal(signal.SIGTERM)

    def _share(self, settings: InProcess) -> int:
        least = settings.workers if isinstance(settings, Local) else 1
        return min(self._total, settings.cores or max(least, len(self._free) // len(self._waiting)))

    def _start(self, run: RunDirectory, count: int) -> None:
        cores, self._free = self._free[:count], self._free[count:]
        child = start_learner(run, count)
        if self._pins:
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(child.process.pid, cores)
        self._running.append(_Running(run, child, cores))
