"""Worker processes on this machine."""

import signal
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

import psutil

from rlhydra.launchers.roles.background import submitted_code
from rlhydra.launchers.supervision import WorkerCondition
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.processes import Child, describe_exit, end_children, stop_signals_blocked

DISMISSAL = signal.SIGUSR1  # stop signals will not do: SLURM sends them to every process
_LEAVE_SECONDS = 3.0


class LocalPool:
    def __init__(self, workers: int, directory: RunDirectory) -> None:
        self._directory, self._mirror = directory, ExitStack()
        self._search_path: list[str] | None = None
        self._children = [start_worker(directory, index) for index in range(workers)]

    def condition(self, index: int) -> WorkerCondition:
        child = self._children[index]
        if (code := child.process.poll()) is not None:
            return WorkerCondition(ended=describe_exit(code))
        state = psutil.Process(child.process.pid).status()
        return WorkerCondition(child.started, frozen=state == psutil.STATUS_STOPPED)

    def restart(self, index: int) -> None:
        self._children[index].kill()
        if self._search_path is None:  # the user may have edited a file since the run began
            self._search_path = self._mirror.enter_context(submitted_code(self._directory))
        self._children[index] = start_worker(self._directory, index, self._search_path)

    def close(self) -> None:
        with self._mirror:
            dismiss(self._children)


def start_worker(run: RunDirectory, index: int, search_path: Sequence[str] | None = None) -> Child:
    module, arguments = "rlhydra.launchers.roles.worker_process", [str(run.path), str(index)]
    with stop_signals_blocked():
        return Child(module, arguments, run.worker_log(index), None, search_path)


def dismiss(workers: Iterable[Child]) -> None:
    """Gives workers a moment to close their environments."""
    end_children(list(workers), DISMISSAL, _LEAVE_SECONDS)
