"""Stops runs, after they have saved."""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from rlhydra.errors import RunDirectoryError
from rlhydra.launchers.roles.background import record_end
from rlhydra.launchers.slurm import queue
from rlhydra.launchers.status import statuses
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import find_runs, launch_lock
from rlhydra.system.locks import Lock

_KILL_SECONDS = 60.0  # SLURM's own wait between SIGTERM and SIGKILL, and some


def cancel(path: Path, timeout: float) -> None:
    """Runs that have not saved within `timeout` seconds are killed."""
    find_runs(path)
    launcher = launch_lock(path)
    _signal_holder(launcher, signal.SIGTERM)  # first, or it would start the next runs
    _wait(lambda: not launcher.is_held(), timeout)
    runs = find_runs(path)
    ask_to_stop(runs, "cancelled")

    def all_gone() -> bool:
        return not any(status.alive for status in statuses(runs))

    jobs = [job for run in runs if (job := run.job())]
    if not _wait(all_gone, timeout):
        queued = queue.queued_jobs({job.name for job in jobs})
        queue.cancel([job.id for job in jobs if job.id in queued])
        for run in runs:
            if not run.job():
                _signal_holder(run.lock, signal.SIGKILL)
        _wait(all_gone, _KILL_SECONDS)
    workers = {job.workers_name for job in jobs}
    queue.cancel(list(queue.queued_jobs(workers)))
    _wait(lambda: not queue.queued_jobs(workers), _KILL_SECONDS)
    for run in runs:
        record_end(run, 0, stopping=True)


def ask_to_stop(runs: Sequence[RunDirectory], reason: str) -> None:
    """Takes waiting runs out of their queue, and tells running ones to save and exit."""
    runs = [run for run in runs if not run.manifest().finished]
    for run in runs:
        run.mark_cancelled(reason)  # seen by jobs and local queues, however late they start
    jobs = [job for run in runs if (job := run.job())]
    queued = queue.queued_jobs({job.name for job in jobs})
    queue.cancel([job.id for job in jobs if job.id in queued], "--state=PENDING")
    for run in runs:
        job = run.job()
        if job is None:
            _signal_holder(run.lock, signal.SIGTERM)
        elif job.id in queued and queued[job.id].running:
            queue.cancel([job.id], "--signal=TERM")
        elif job.id in queued:
            record_end(run, 0, stopping=True)


def _signal_holder(lock: Lock, number: signal.Signals) -> None:
    if (holder := lock.holder()) is None:
        return
    host, pid = holder
    if host != socket.gethostname():
        raise RunDirectoryError(
            f"{lock.path.parent} is run by process {pid} on {host}; cancel it there"
        )
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True
