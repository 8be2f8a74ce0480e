"""Runs side by side on this machine, as many at once as its cores and its memory allow."""

import contextlib
import os
import signal
import time
import uuid
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from rlhydra.config.schema import InProcess
from rlhydra.errors import RunDirectoryError
from rlhydra.launchers.children import (
    PROCESS_BYTES,
    ForkServers,
    record_end,
    start_learner,
    submitted_code,
)
from rlhydra.launchers.terminal.console import say
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.machine import usable_cores, usable_memory, visible_gpus
from rlhydra.system.processes import Child, describe_exit, scratch_folder
from rlhydra.system.stop_signals import was_stopped

POLL_SECONDS = 0.1
_LOOK_SECONDS = 2.0  # between two looks for orders to kill, which are files on a shared disk


@dataclass
class _Entry:
    run: RunDirectory
    settings: InProcess
    memory: int
    retries: int
    child: Child | None = None
    cores: list[int] = field(default_factory=list)
    gpu: str | None = None
    sign: Path | None = None  # a file that exists while its process rests
    search_path: list[str] = field(default_factory=list)
    following: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


class LocalQueue:
    """The `Scheduler` of this machine.

    Each run gets cores of its own, the least used GPU, and its code as it was submitted.
    After `expect_return`, a run that has paused may keep its process, in up to half of the memory.
    """

    def __init__(self, forking: bool = False) -> None:
        """With `forking`, its runs share the time that importing takes."""
        allowed = sorted(os.sched_getaffinity(0))
        self._free = allowed[: usable_cores()]
        self._total = len(self._free)
        # Under a quota the cores are shared with strangers, so the kernel should choose.
        self._pins = self._total == len(allowed)
        self._memory, self._gpus = usable_memory()[0], visible_gpus()
        self._waiting: deque[_Entry] = deque()
        self._running: list[_Entry] = []
        self._resting: list[_Entry] = []
        self._signs: Path | None = None
        self._stopping = False
        self._look_at = 0.0
        self._mirrors = contextlib.ExitStack()
        self._servers = ForkServers() if forking else None
        self._search_paths: dict[object, list[str]] = {}

    @property
    def held(self) -> set[str]:
        return {str(entry.run.path) for entry in (*self._waiting, *self._running)}

    def check(self, settings: Sequence[InProcess]) -> None:
        """It takes any, and starts alone a run that is too large to share the machine."""

    def expect_return(self) -> None:
        """The runs that pause will be submitted again."""
        self._signs = self._mirrors.enter_context(scratch_folder("rlhydra-"))

    def submit(self, runs: Sequence[tuple[RunDirectory, InProcess]]) -> None:
        for run, settings in runs:
            memory = (1 + settings.local_workers) * PROCESS_BYTES
            memory += run.manifest().memory_bytes or 0
            self._waiting.append(_Entry(run, settings, memory, settings.learner_retries))

    def poll(self) -> list[RunDirectory]:
        """Starts what there is room for. Returns the runs that have left the queue."""
        self._kill_as_ordered()
        ended = []
        for entry in list(self._running):
            assert entry.child is not None
            if entry.sign and entry.sign.exists():
                self._release(entry)
                self._resting.append(entry)
                ended.append(entry.run)
            elif (code := entry.child.process.poll()) is not None:
                entry.child.kill()
                self._release(entry)
                if was_stopped(code) or not self._retry(entry, code):
                    ended.append(self._end(entry.run, code))
        while self._waiting:
            entry = self._waiting[0]
            if self._is_stopped(entry.run):
                ended.append(self._end(entry.run, 0))
            elif not self._can_start(entry):
                break
            elif not self._start(entry):
                ended.append(entry.run)
            self._waiting.popleft()
        self._end_resting(min(self._memory / 2, self._memory_left()))
        return ended

    def stop(self) -> None:
        """Tells every run to save and exit, and starts no more."""
        if not self._stopping:
            self._stopping = True
            for entry in self._running:
                assert entry.child is not None
                entry.child.process.send_signal(signal.SIGTERM)

    def close(self) -> None:
        self.stop()
        while self.held:
            if not self.poll():
                time.sleep(POLL_SECONDS)
        self._end_resting(0)
        if self._servers:
            self._servers.close()
        self._mirrors.close()

    def _release(self, entry: _Entry) -> None:
        entry.following.close()
        self._running.remove(entry)
        self._free += entry.cores

    def _end_resting(self, room: float) -> None:
        """The latest go first, since their turn comes last."""
        while sum(entry.memory for entry in self._resting) > max(room, 0):
            child = self._resting.pop().child
            assert child is not None
            child.kill()

    def _wake(self, entry: _Entry) -> bool:
        """Gives it the process in which its run rests, if there is a fit one."""
        for old in (one for one in self._resting if one.run.path == entry.run.path):
            assert old.child is not None
            assert old.sign is not None
            self._resting.remove(old)
            if old.search_path == entry.search_path and old.child.process.poll() is None:
                entry.child, entry.sign = old.child, old.sign
                old.sign.unlink()
                return True
            old.child.kill()
        return False

    def _is_stopped(self, run: RunDirectory) -> bool:
        return self._stopping or run.cancellation() is not None

    def _can_start(self, entry: _Entry) -> bool:
        fits = self._memory_left() >= entry.memory
        return not self._running or (fits and self._share(entry) <= len(self._free))

    def _memory_left(self) -> float:
        return self._memory - sum(entry.memory for entry in self._running)

    def _share(self, entry: _Entry) -> int:
        """The free cores are split among those that can start now."""
        starting = min(len(self._waiting), max(1, int(self._memory_left() // entry.memory)))
        least = max(1, entry.settings.local_workers)
        return min(self._total, entry.settings.cores or max(least, len(self._free) // starting))

    def _start(self, entry: _Entry) -> bool:
        run, count = entry.run, self._share(entry)
        if len(self._gpus) > 1 and entry.settings.strategy == "none":
            users = Counter(other.gpu for other in self._running)
            entry.gpu = min(self._gpus, key=users.__getitem__)
        variables = {"CUDA_VISIBLE_DEVICES": entry.gpu} if entry.gpu else {}
        try:
            entry.search_path = self._search_path(run)
            if not self._wake(entry):
                entry.sign = self._signs and self._signs / uuid.uuid4().hex
                entry.child = start_learner(
                    run, count, entry.search_path, variables, self._servers, entry.sign
                )
            entry.following.enter_context(run.following())
        except (RunDirectoryError, OSError) as error:
            say(f"{run.path} cannot start: {error}")
            with contextlib.suppress(RunDirectoryError):
                if run.exists():
                    with run.lock.held():
                        run.record_failure(str(error))
            return False
        entry.cores, self._free = self._free[:count], self._free[count:]
        if self._pins:
            assert entry.child is not None
            with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
                for thread in psutil.Process(entry.child.process.pid).threads():
                    os.sched_setaffinity(thread.id, entry.cores)
        self._running.append(entry)
        return True

    def _search_path(self, run: RunDirectory) -> list[str]:
        manifest = run.manifest()
        key = run.snapshot(manifest.snapshot), manifest.working_directory
        if key not in self._search_paths:
            self._search_paths[key] = self._mirrors.enter_context(submitted_code(run))
        return self._search_paths[key]

    def _retry(self, entry: _Entry, exit_code: int) -> bool:
        """After a crash. A learner that raised has recorded its failure itself."""
        with contextlib.suppress(RunDirectoryError):
            if entry.retries and not self._is_stopped(entry.run) and entry.run.manifest().under_way:
                say(f"The learner of {entry.run.path} {describe_exit(exit_code)}")
                entry.retries -= 1
                self._waiting.appendleft(entry)
                return True
        return False

    def _end(self, run: RunDirectory, exit_code: int) -> RunDirectory:
        with contextlib.suppress(RunDirectoryError):  # status will say what is wrong with it
            record_end(run, exit_code, self._is_stopped(run))
        return run

    def _kill_as_ordered(self) -> None:
        if time.monotonic() > self._look_at:
            self._look_at = time.monotonic() + _LOOK_SECONDS
            for entry in self._running:
                if entry.child and entry.run.kill_file.exists():
                    entry.child.kill()
