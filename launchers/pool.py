"""Worker processes on this machine."""

import contextlib
import logging
import signal
import subprocess
import time
from collections.abc import Mapping

from rlhydra.config.schema import Local
from rlhydra.errors import WorkerError
from rlhydra.launchers.processes import Child, describe_exit
from rlhydra.runs.directory import RunDirectory

DISMISSAL = signal.SIGUSR1  # stop signals will not do: SLURM sends them to every process
_START_SECONDS = 300.0  # importing TensorFlow from a cold network disk
_LEAVE_SECONDS = 3.0
log = logging.getLogger(__name__)


class WorkerPool:
    def __init__(self, settings: Local, directory: RunDirectory) -> None:
        self._settings = settings
        self._directory = directory
        self._restarts = 0
        self._children = [self._start(index) for index in range(settings.workers)]

    def supervise(self, last_heard: Mapping[int, float]) -> None:
        for index, heard in last_heard.items():
            child = self._children[index]
            patience = self._settings.worker_timeout
            if heard < child.started:
                heard, patience = child.started, max(patience, _START_SECONDS)
            if (code := child.process.poll()) is not None:
                self._replace(index, describe_exit(code))
            elif time.monotonic() - heard > patience:
                self._replace(index, f"made no step in {patience:g} s (compute.worker_timeout)")

    def close(self) -> None:
        """Gives workers a moment to close their environments."""
        for child in self._children:
            child.process.send_signal(DISMISSAL)
        deadline = time.monotonic() + _LEAVE_SECONDS
        for child in self._children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(max(0, deadline - time.monotonic()))
            child.kill()

    def _replace(self, index: int, cause: str) -> None:
        child = self._children[index]
        child.kill()
        allowed = self._settings.worker_restarts
        if self._restarts == allowed:
            raise WorkerError(
                f"The learner waited for worker {index}, which {cause}, and "
                f"compute.worker_restarts={allowed} are used up. See {child.log}"
            )
        self._restarts += 1
        log.warning("Worker %d %s; restart %d of %d", index, cause, self._restarts, allowed)
        self._children[index] = self._start(index)

    def _start(self, index: int) -> Child:
        arguments = [str(self._directory.path), str(index)]
        return Child("rlhydra.launchers.worker", arguments, self._directory.worker_log(index))
