"""When a worker counts as lost, and how often it is replaced."""

import logging
import time
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from rlhydra.config.schema import Local
from rlhydra.errors import WorkerError
from rlhydra.runs.directory import RunDirectory

_START_SECONDS = 300.0  # importing TensorFlow from a cold network disk
_MAX_GAP_SECONDS = 3.0  # between two looks of a learner that is waiting
_BEAT_SECONDS = 1.5  # a worker that is well has been heard within this
log = logging.getLogger(__name__)


class WorkerCondition(NamedTuple):
    running_since: float | None = None  # monotonic; None while it waits in a queue
    ended: str | None = None  # how
    frozen: bool = False  # by SIGSTOP
    # If it has ended without a crash, as by pre-emption: for how long since it was last heard its
    # replacement does not count as a restart.
    grace_seconds: float = 0.0


class Pool(Protocol):
    """A run's workers, wherever they live. They start with the pool."""

    learner_address: str | None  # as they know it, unless they are on its machine

    def condition(self, index: int) -> WorkerCondition: ...

    def restart(self, index: int) -> None: ...

    def close(self) -> None: ...


class Supervisor:
    def __init__(self, pool: Pool, settings: Local, directory: RunDirectory) -> None:
        self._pool = pool
        self._settings = settings
        self._directory = directory
        self._restarts = 0
        self._watching_since = self._looked_at = time.monotonic()

    def supervise(self, last_heard: Mapping[int, float]) -> None:
        # A learner that was suspended or busy could not have heard anyone meanwhile.
        if time.monotonic() - self._looked_at > _MAX_GAP_SECONDS:
            self._watching_since = time.monotonic()
        for index, heard in last_heard.items():
            if time.monotonic() - heard < _BEAT_SECONDS:  # so SLURM need not be asked
                continue
            condition = self._pool.condition(index)
            silence = time.monotonic() - max(heard, self._watching_since)
            if condition.ended and silence < condition.grace_seconds:
                log.warning("Worker %d %s, and is submitted again", index, condition.ended)
                self._pool.restart(index)
            elif cause := self._trouble(condition, heard):
                self._replace(index, cause)
        self._looked_at = time.monotonic()

    def _trouble(self, condition: WorkerCondition, heard: float) -> str | None:
        if condition.ended or condition.running_since is None:
            return condition.ended
        patience = self._settings.worker_timeout
        silence = time.monotonic() - max(heard, condition.running_since, self._watching_since)
        if silence <= patience:
            return None
        if condition.frozen:
            return f"was stopped by a signal, and silent for {patience:g} s"
        if heard >= condition.running_since:
            return f"made no step in {patience:g} s (compute.worker_timeout)"
        return (
            "started but never reached the learner's address" if silence > _START_SECONDS else None
        )

    def _replace(self, index: int, cause: str) -> None:
        allowed = self._settings.worker_restarts
        if self._restarts == allowed:
            raise WorkerError(
                f"The learner waited for worker {index}, which {cause}, and "
                f"compute.worker_restarts={allowed} are used up. "
                f"See {self._directory.worker_log(index)}"
            )
        self._restarts += 1
        log.warning("Worker %d %s; restart %d of %d", index, cause, self._restarts, allowed)
        self._pool.restart(index)
