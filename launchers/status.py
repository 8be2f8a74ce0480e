"""What has become of runs: their own word, checked against locks and SLURM's queue."""

from collections.abc import Iterable, Sequence

import msgspec

from rlhydra.errors import SlurmError
from rlhydra.launchers.slurm.queue import QueuedJob, queued_jobs
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import launch_lock, scope_of


class Status(msgspec.Struct):
    name: str
    path: str
    status: str  # run.json's; or dead, if nothing is left to go on with it; or unknown
    alive: bool  # a process or a SLURM job has it, or may have
    env_steps: int
    progress: int  # in the budget's unit: env_steps, or updates for an offline run
    budget: int
    updates: int
    eval_return: float | None
    train_return: float | None
    job_id: str | None
    error: str | None
    note: str | None  # why it waits, or why it was stopped

    @property
    def under_way(self) -> bool:
        # A pending run with a job id has lost that job, unless it is alive.
        return self.alive or (self.status in ("pending", "running") and not self.job_id)


def any_under_way(found: Iterable[Status]) -> bool:
    return any(status.under_way for status in found)


def statuses(runs: Sequence[RunDirectory]) -> list[Status]:
    jobs = [run.job() for run in runs]
    names = {job.name for job in jobs if job}
    try:
        queue, trouble = queued_jobs(names), None
    except SlurmError as error:
        queue, trouble = {}, str(error)
    found = []
    for run, job in zip(runs, jobs, strict=True):
        status = _status(run, queue.get(job.id) if job else None)
        status.job_id = job.id if job else None
        if job and trouble and status.status in ("dead", "interrupted", "pending"):
            status.status, status.alive, status.note = "unknown", True, trouble
        found.append(status)
    return found


def _status(run: RunDirectory, job: QueuedJob | None) -> Status:
    # Signs of life first: a run that ends in between must not be taken for dead.
    launching = launch_lock(scope_of(run.path)).is_held()
    alive = run.lock.is_held() or job is not None
    manifest = run.manifest()
    state: str = manifest.status
    note = run.cancellation()
    if job and not note and (state == "interrupted" or (state == "running" and not job.running)):
        state = "pending"  # requeued
    if state == "pending" and job and not job.running:
        note = None if job.reason == "None" else job.reason  # SLURM's word for no reason yet
    if state in ("pending", "running") and not (alive or launching or run.lock.is_held()):
        state = "dead"
    return Status(
        name=run.path.name,
        path=str(run.path),
        status=state,
        alive=alive,
        env_steps=manifest.env_steps,
        progress=manifest.progress,
        budget=manifest.budget,
        updates=manifest.updates,
        eval_return=manifest.eval_return,
        train_return=manifest.train_return,
        job_id=None,
        error=manifest.error,
        note=manifest.stop_reason if state == "finished" else note,
    )
