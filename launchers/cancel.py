"""Stops runs, after they have saved."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from rlhydra.errors import RunDirectoryError, SlurmError
from rlhydra.launchers.children import record_end
from rlhydra.launchers.slurm.backlog import Backlog
from rlhydra.launchers.slurm.pool import workers_of
from rlhydra.launchers.status import controller_status, statuses
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.launch_record import Job, LaunchRecord
from rlhydra.runs.sweep import find_runs, is_sweep, launch_lock
from rlhydra.system import slurm
from rlhydra.system.locks import Lock

_KILL_SECONDS = 60.0  # SLURM's own wait between SIGTERM and SIGKILL, and some


def cancel(path: Path, timeout: float) -> None:
    """Runs that have not saved within `timeout` seconds are killed."""
    sweeps = {run.path.parent for run in find_runs(path) if run.path != path}
    for scope in {path, *filter(is_sweep, sweeps)}:
        _stop_launcher(scope, timeout)  # first, or it would start the next runs
    runs = find_runs(path)
    ask_to_stop(runs, "cancelled")

    def all_gone() -> bool:
        return not any(status.alive for status in statuses(runs))

    jobs = [job for run in runs if (job := run.job())]
    if not _wait(all_gone, timeout, bool(jobs)):
        slurm.cancel(_idle_jobs(runs))
        for run in runs:
            if run.lock.is_held():
                run.kill_file.touch()
                _signal_holder(run.lock, signal.SIGKILL)
        _wait(all_gone, _KILL_SECONDS, bool(jobs))
    with contextlib.suppress(slurm.SlurmMissingError):
        if jobs:
            slurm.cancel(workers_of(jobs, _queue()))
    await_departure(runs)
    for run in runs:
        with contextlib.suppress(RunDirectoryError):
            record_end(run, 0, stopping=True)


def await_departure(runs: Sequence[RunDirectory]) -> None:
    """Jobs that have nothing left to do take a moment to leave the queue."""
    jobs = [job for run in runs if (job := run.job())]

    def all_left() -> bool:
        return not (_idle_jobs(runs, queue := slurm.Queue()) or workers_of(jobs, queue))

    with contextlib.suppress(SlurmError):
        _wait(all_left, _KILL_SECONDS, on_slurm=True)


def ask_to_stop(runs: Sequence[RunDirectory], reason: str) -> None:
    """Takes waiting runs out of their queue, and tells running ones to save and exit."""
    runs = [run for run in runs if _is_unfinished(run)]
    queue, jobs = _queue(), [run.job() for run in runs]
    for job in jobs:
        if job and not job.left:
            queue.jobs(job.cluster, job.user)  # if SLURM cannot be asked, nothing has changed yet
    for run in runs:
        run.mark_cancelled(reason)  # seen by learners, jobs and queues, however late they start
    idle = _idle_jobs(runs, queue)
    slurm.cancel([job for job in idle if not job.running], "--state=PENDING")
    slurm.cancel([job for job in idle if job.running], "--signal=TERM")
    for run, job in zip(runs, jobs, strict=True):
        if run.lock.is_held(queue):
            _signal_holder(run.lock, signal.SIGTERM)
        elif job and not job.left:
            run.leave_job(job)
            with contextlib.suppress(RunDirectoryError):
                record_end(run, 0, stopping=True)


def _idle_jobs(
    runs: Sequence[RunDirectory], queue: slurm.Queue | None = None
) -> list[slurm.QueuedJob]:
    """These runs' jobs, as far as they are in the queue and no other run needs them."""
    jobs: list[Job] = [job for run in runs if (job := run.job())]
    if not jobs:
        return []
    scopes = {Path(job.log).parents[2] for job in jobs if job.log}
    idle = {job_id for scope in scopes if scope.is_dir() for job_id in Backlog(scope).idle_jobs()}
    # One without a log is of the first release or of Hydra's launcher, and has just one run.
    wanted = {(job.cluster, job.id, job.name) for job in jobs if job.id in idle or not job.log}
    queue = queue or _queue()
    live = (job for cluster in {job.cluster for job in jobs} for job in queue.live(cluster))
    return [job for job in live if (job.cluster, job.id, job.name) in wanted]


def _stop_launcher(scope: Path, timeout: float) -> None:
    lock = launch_lock(scope)
    if (controller := controller_status(scope, _queue())) and controller.alive:
        slurm.cancel(filter(None, [LaunchRecord(scope).job()]))
        LaunchRecord(scope).mark_cancelled("cancelled")

        def has_left() -> bool:
            return not ((now := controller_status(scope, slurm.Queue())) and now.alive)

        _wait(has_left, timeout, True)
    elif (holder := lock.holder()) and holder.pid and not holder.is_here:
        raise RunDirectoryError(
            f"{scope} is run by process {holder.pid} on {holder.host}; cancel it there"
        )
    _signal_holder(lock, signal.SIGTERM)
    _wait(lambda: not lock.is_held(), timeout, False)


def _is_unfinished(run: RunDirectory) -> bool:
    try:
        return not run.manifest().finished
    except RunDirectoryError:  # a process or a job may have it all the same
        return run.path.is_dir()


def _signal_holder(lock: Lock, number: signal.Signals) -> None:
    if (holder := lock.holder()) and holder.is_here:
        with contextlib.suppress(ProcessLookupError):
            os.kill(holder.pid, number)


def _queue() -> slurm.Queue:
    return slurm.Queue(slurm.PATIENCE_SECONDS)


def _wait(condition: Callable[[], bool], seconds: float, on_slurm: bool) -> bool:
    deadline, pauses = time.monotonic() + seconds, slurm.pauses(0.5, 10 if on_slurm else 0.5)
    while not condition():
        if (left := deadline - time.monotonic()) < 0:
            return False
        time.sleep(min(left, next(pauses)))
    return True
