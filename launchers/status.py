"""What has become of runs: their own word, checked against heartbeats and SLURM's queue."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from rlhydra.errors import RunDirectoryError, SlurmError
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.launch_record import Job, LaunchRecord
from rlhydra.runs.sweep import is_sweep, launch_lock
from rlhydra.system.files import tail
from rlhydra.system.slurm import Queue, QueuedJob

_MEMORY = "SLURM killed it for its memory; raise compute.memory_gb"
_TIME = "It reached its time limit and was not requeued; try a larger compute.signal_seconds"
_ENDS = {  # by SLURM's state of a job, and by what it writes into the job's log
    "OUT_OF_MEMORY": (_MEMORY, "oom.kill|Out Of Memory|xceeded (job )?memory limit"),
    "TIMEOUT": (_TIME, "DUE TO TIME LIMIT"),
    "PREEMPTED": ("Its job was pre-empted and not requeued", "DUE TO PREEMPTION"),
    "NODE_FAIL": ("Its node failed", "DUE TO NODE FAILURE"),
    "CANCELLED": ("Its job was cancelled", r"CANCELLED AT \S+ (\*|DUE to SIGNAL)"),
}


class Status(msgspec.Struct):
    name: str
    path: str
    status: str  # run.json's; dead, if nothing is left to go on with it; unknown; or unreadable
    alive: bool = False  # a process or a SLURM job has it, or may have
    env_steps: int = 0
    progress: int = 0  # in the budget's unit: env_steps, or updates for an offline run
    budget: int = 0
    updates: int = 0
    eval_return: float | None = None
    train_return: float | None = None
    job_id: str | None = None
    error: str | None = None
    note: str | None = None  # why it waits, or why it was stopped
    speed: float | None = None  # progress a second, while it runs
    seconds_left: float | None = None

    @property
    def under_way(self) -> bool:
        # A pending run with a job id has lost that job, unless it is alive.
        return self.alive or (self.status in ("pending", "running") and not self.job_id)


def any_under_way(found: Iterable[Status]) -> bool:
    return any(status.under_way for status in found)


def statuses(
    runs: Sequence[RunDirectory], patience: float = 0.0, queue: Queue | None = None
) -> list[Status]:
    """Asks each cluster once at most, and again only for `patience` seconds of silence."""
    reader = _StatusReader(queue or Queue(patience))
    # Signs of life in the order in which a run passes through them, so that none is missed.
    launching = [reader.is_launching(run) for run in runs]
    jobs = [run.job() for run in runs]
    return [reader.status(*facts) for facts in zip(runs, jobs, launching, strict=True)]


def controller_status(sweep: Path, queue: Queue) -> Status | None:
    """Of the job that runs a search's or a population's command, if it has had one."""
    if not is_sweep(sweep) or (job := LaunchRecord(sweep).job()) is None:
        return None
    status = Status("controller", str(sweep), "ended", job_id=job.id)
    try:
        listed = _StatusReader(queue).listed(job)
    except SlurmError as error:
        return msgspec.structs.replace(status, status="unknown", alive=True, note=str(error))
    if listed and not listed.ended:
        status.status, status.alive = "running" if listed.running else "pending", True
        status.note = _reason(listed)
    else:
        status.note = _end_of(job, listed) or _last_log_line(job)
    return status


class _StatusReader:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._launching: dict[Path, bool] = {}
        self._names: dict[tuple[str | None, int | None], set[str]] = {}

    def is_launching(self, run: RunDirectory) -> bool:
        for scope in (run.path.parent, run.path):
            if scope not in self._launching:
                self._launching[scope] = launch_lock(scope).is_held(self._queue)
        return self._launching[run.path.parent] or self._launching[run.path]

    def listed(self, job: Job) -> QueuedJob | None:
        """Ids are used again, so the name must fit too."""
        listed = self._queue.jobs(job.cluster, job.user).get(job.id or "")
        return listed if listed and listed.name == job.name else None

    def status(self, run: RunDirectory, job: Job | None, launching: bool) -> Status:
        status = Status(run.path.name, str(run.path), "unreadable", job_id=job.id if job else None)
        listed, queued, trouble = None, False, None
        try:
            if job and not job.left:
                listed = self.listed(job)
                queued = not listed.ended if listed else job.id is None and self._has_jobs(job)
        except SlurmError as error:
            trouble = str(error)
        held = run.lock.is_held(self._queue)
        status.alive = queued or held
        try:
            manifest = run.manifest()
        except RunDirectoryError as error:
            status.error = str(error)
            return status
        for name in ("status", "error", "env_steps", "progress", "budget", "updates"):
            setattr(status, name, getattr(manifest, name))
        status.eval_return, status.train_return = manifest.eval_return, manifest.train_return
        if manifest.finished:
            status.note = manifest.stop_reason
            return status
        status.note = cancelled = run.cancellation()
        if manifest.under_way and not status.alive:  # it may have been started since
            status.alive = held = run.lock.is_held(self._queue)
        if trouble and not held and status.status != "failed":
            status.status, status.alive, status.note = "unknown", True, trouble
        elif queued and not cancelled and status.status != "failed":
            if not (held and status.status == "running"):  # requeued, or not started yet
                status.status = "pending"
            status.note = _reason(listed) if listed else "It waits for one of the sweep's jobs"
        elif manifest.under_way and not (status.alive or launching):
            status.status = "dead"
        killed = status.status == "failed" and "SIGKILL" in (status.error or "")
        if job and not status.note and (killed or status.status in ("dead", "interrupted")):
            status.note = _end_of(job, listed)
        if status.status == "dead" and not status.note:
            status.note = _last_log_line(job) if job else _lost_job_file_note(run)
        if status.status == "running" and manifest.speed:
            status.speed = manifest.speed
            status.seconds_left = max(0, manifest.budget - manifest.progress) / manifest.speed
        return status

    def _has_jobs(self, waiting: Job) -> bool:
        if (key := (waiting.cluster, waiting.user)) not in self._names:
            self._names[key] = {job.name.rpartition("-")[0] for job in self._queue.live(*key)}
        return waiting.name in self._names[key]


def _reason(job: QueuedJob) -> str | None:
    if job.state not in ("PENDING", "RUNNING"):
        return job.state
    return None if job.running or job.reason == "None" else job.reason


def _end_of(job: Job, listed: QueuedJob | None) -> str | None:
    """SLURM forgets a job within minutes, but its log stays."""
    said = tail(Path(job.log)).rpartition("Requeueing job")[2] if job.log else ""
    for state, (words, pattern) in _ENDS.items():
        if (listed and listed.state == state) or re.search(pattern, said):
            return words
    return None


def _last_log_line(job: Job) -> str:
    if job.id is None:
        return "The sweep's jobs ended before one could take it"
    lines = tail(Path(job.log)).splitlines() if job.log else []
    own = [line for line in lines if line.strip() and not line.startswith("srun: ")]
    return (own or lines or ["Its job left the queue without a word"])[-1]


def _lost_job_file_note(run: RunDirectory) -> str | None:
    return "Its job.json is damaged, or that of another run" if run.job_file.exists() else None
