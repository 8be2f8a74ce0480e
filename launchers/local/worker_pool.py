"""Worker processes on this machine."""

import signal
from collections.abc import Iterable

import psutil

from rlhydra.launchers.local.children import Child, describe_exit, end_children
from rlhydra.launchers.supervision import Condition
from rlhydra.runs.directory import RunDirectory

DISMISSAL = signal.SIGUSR1  # stop signals will not do: SLURM sends them to every process
_LEAVE_SECONDS = 3.0


class LocalPool:
    def __init__(self, workers: int, directory: RunDirectory) -> None:
        self._directory = directory
        self._children = [start_worker(directory, index) for index in range(workers)]

    def condition(self, index: int) -> Condition:
        child = self._children[index]
        if (code := child.process.poll()) is not None:
            return Condition(ended=describe_exit(code))
        state = psutil.Process(child.process.pid).status()
        return Condition(child.started, frozen=state == psutil.STATUS_STOPPED)

    def restart(self, index: int) -> None:
        self._children[index].kill()
        self._children[index] = start_worker(self._directory, index)

    def close(self) -> None:
        dismiss(self._children)


def start_worker(directory: RunDirectory, index: int) -> Child:
    arguments = [str(directory.path), str(index)]
    return Child("rlhydra.launchers.roles.worker_process", arguments, directory.worker_log(index))


def dismiss(workers: Iterable[Child]) -> None:
    """Gives workers a moment to close their environments."""
    end_children(list(workers), DISMISSAL, _LEAVE_SECONDS)
