"""Worker processes on this machine."""

from contextlib import ExitStack

import psutil

from rlhydra.config.schema import Config
from rlhydra.launchers.children import PROCESS_BYTES, dismiss, start_worker, submitted_code
from rlhydra.launchers.supervision import WorkerCondition
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.machine import usable_memory
from rlhydra.system.processes import describe_exit
from rlhydra.workers.parts import most_parts


def parts_for(config: Config, cores: int, data_bytes: int) -> int:
    """How many processes each worker is to be. They take at most half of the spare memory."""
    room = int(usable_memory()[0] - data_bytes) // (2 * PROCESS_BYTES)
    return most_parts(config, min(cores, room)) if config.compute.local_workers else 1


class LocalPool:
    learner_address: str | None = None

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
