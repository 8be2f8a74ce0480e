"""Which job has which of a sweep's runs, and which runs still wait for one.

A site may take fewer jobs than there are runs. So a job that has done with a run takes one that
waits, and nothing has to stay behind on the login node.
"""

import hashlib
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from rlhydra.config.schema import Slurm, SlurmDistributed
from rlhydra.errors import ConfigError, RunDirectoryError, SlurmError
from rlhydra.launchers.slurm.sbatch import (
    LARGEST_ARRAY,
    QueueFullError,
    Request,
    largest_array,
    site_defaults,
)
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.launch_record import Job
from rlhydra.runs.snapshot import Snapshot
from rlhydra.system import slurm
from rlhydra.system.files import read_bytes, write_bytes
from rlhydra.system.locks import Lock

_LOCK_PATIENCE_SECONDS = 900.0


class _Group(msgspec.Struct):
    """Runs with the same `compute` settings, which any of their jobs can take."""

    settings: Slurm | SlurmDistributed
    python: str
    snapshot: str | None
    defaults: dict[str, str]
    waiting: list[str] = []  # paths from the sweep's directory


class _Task(msgspec.Struct):
    group: str
    runs: list[str] = []
    left: bool = False  # it takes no more, though SLURM may still list it


class _State(msgspec.Struct):
    prefix: str
    groups: dict[str, _Group] = {}
    tasks: dict[str, _Task] = {}  # by job id
    largest_array: int | None = None
    cluster: str | None = None  # of all of its jobs, since two clusters give out the same ids

    @property
    def waiting(self) -> int:
        return sum(len(group.waiting) for group in self.groups.values())


class Backlog:
    """`scope` is the sweep, or the one run."""

    def __init__(self, scope: Path) -> None:
        self._scope = scope
        self._folder = scope / "logs" / "slurm"
        self._prefix = f"rlhydra-{_digest(str(scope.resolve()))}"  # of all of its jobs' names
        self.refusal: SlurmError | None = None  # the latest

    @property
    def waiting(self) -> int:
        return self._read().waiting

    def request(self, settings: Slurm, jobs: int = 1) -> Request:
        group = _Group(settings, sys.executable, None, site_defaults())
        return self._request(_key(settings), group, min(jobs, LARGEST_ARRAY))

    def drop_runs_without_jobs(self, queue: slurm.Queue) -> None:
        """Runs whose jobs were all cancelled stay stopped, unless a command names them again."""
        if self.waiting:
            with self._changing() as state:
                if not self._at_work(state, queue.live(state.cluster)):
                    for group in state.groups.values():
                        for name in group.waiting:
                            self._run(name).leave_job(Job(None, self._prefix))
                        group.waiting = []

    def check_cluster(self, cluster: str | None) -> None:
        """Raises while it has jobs on another."""
        if (state := self._read()).cluster != cluster and state.tasks:
            live = slurm.Queue(slurm.PATIENCE_SECONDS).live(state.cluster)
            if self._at_work(state, live):
                raise ConfigError(
                    f"compute.cluster: {self._scope} still has jobs under compute.cluster="
                    f"{state.cluster or 'null'}. Wait for them, or stop them with rlhydra cancel."
                )

    def add(self, runs: Sequence[tuple[RunDirectory, Slurm]], snapshot: Snapshot | None) -> None:
        names = [str(run.path.relative_to(self._scope)) for run, _ in runs]
        with self._changing() as state:
            if state.cluster != (cluster := runs[0][1].cluster):
                state.cluster, state.groups, state.tasks = cluster, {}, {}
                state.largest_array = None
            again = set(names)
            for task in state.tasks.values():
                task.runs = [name for name in task.runs if name not in again]
            for group in state.groups.values():
                group.waiting = [name for name in group.waiting if name not in again]
            for name, (run, settings) in zip(names, runs, strict=True):
                waiting = (
                    state.groups[key].waiting if (key := _key(settings)) in state.groups else []
                )
                code = str(snapshot.file) if snapshot else None
                state.groups[key] = _Group(settings, sys.executable, code, site_defaults(), waiting)
                waiting.append(name)
                run.record_job(Job(None, self._prefix, cluster=cluster))

    def submit(self, whole: bool = False, patience: float = 0.0) -> bool:
        """Submits as many jobs as the site takes. Returns whether all that wait will be seen to.

        Unless the runs may go as one `whole` array, there are at most `max_parallel` jobs.
        """

        def attempt(is_repeat: bool) -> bool:
            with self._changing() as state:
                at_work = self._submit(state, whole)
                if is_repeat:  # the controller may have come to the lost call only now
                    live = slurm.Queue().live(state.cluster)
                    slurm.cancel(self._adopt(state, live), "--state=PENDING")
                return bool(at_work) or not state.waiting

        return slurm.patiently(attempt, patience)

    def runs_of(self, job: Job, key: str) -> list[RunDirectory]:
        """For a job: those that it has yet to finish, filled up with runs that wait."""
        assert job.id is not None
        state = self._read()
        if job.id in state.tasks and key in state.groups and not state.groups[key].waiting:
            return self._still_with(job, state.tasks[job.id])
        with self._changing() as state:
            if key not in state.groups:  # the sweep was deleted, and another made in its place
                return []
            task = state.tasks.setdefault(job.id, _Task(key))
            task.runs = [n for n in task.runs if self._is_with(job, self._run(n))]
            self._assign(state, job.id, key)
            return self._still_with(job, task)

    def grow(self) -> None:
        """For a job: there may be room for one more by now. Not every site lets a job submit."""
        with suppress(SlurmError):
            if self.waiting:
                with self._changing() as state:
                    self._submit(state, whole=False, most=1)

    def leave(self, job: Job, key: str) -> bool:
        """For a job: False if runs wait that it could take, or that only it can see to."""
        with self._changing() as state:
            if key in state.groups and state.groups[key].waiting:
                return False
            if state.waiting:
                at_work = self._submit(state, whole=False, most=1)
                if state.waiting and not at_work - {job.id}:
                    return False
            state.tasks[str(job.id)] = _Task(key, left=True)
            return True

    def idle_jobs(self) -> set[str]:
        """Those whose runs have all been cancelled or have ended, while none waits."""
        with self._changing() as state:
            for group in state.groups.values():
                group.waiting = [n for n in group.waiting if not self._run(n).cancellation()]
            return {
                job_id
                for job_id, task in state.tasks.items()
                if not state.waiting
                and all(
                    run.cancellation() for run in self._still_with(Job(job_id, ""), task, False)
                )
            }

    def _submit(self, state: _State, whole: bool, most: int | None = None) -> set[str]:
        """Returns the jobs that are at work, if any run waits."""
        if not state.waiting:
            return set()
        live = slurm.Queue().live(state.cluster)
        self._adopt(state, live)
        at_work, self.refusal = self._at_work(state, live), None
        for key, group in state.groups.items():
            settings, per_job = group.settings, group.settings.runs_per_job
            wanted = math.ceil(len(group.waiting) / per_job)
            if wanted > 1:
                state.largest_array = state.largest_array or largest_array(state.cluster)
            size = min(wanted, most or wanted, state.largest_array or 1)
            while group.waiting:
                size = min(size, math.ceil(len(group.waiting) / per_job))
                size = min(size, self._free_queue_slots(state, settings, live, at_work))
                if size < wanted or not whole:  # arrays have no throttle in common
                    own = sum(state.tasks[job_id].group == key for job_id in at_work)
                    size = min(size, _jobs_at_once(settings) - own)
                if size <= 0:
                    break
                try:
                    job_id = self._request(key, group, size).submit_once()
                except slurm.SlurmSilentError:
                    raise
                except SlurmError as refusal:  # a site's own filter may word its limits as it likes
                    will_pass = at_work or (live and isinstance(refusal, QueueFullError))
                    if size == 1 and not will_pass:
                        raise
                    size, self.refusal = size // 2, refusal
                    continue
                ids = [f"{job_id}_{index}" for index in range(size)] if size > 1 else [job_id]
                for task_id in ids:
                    self._assign(state, task_id, key)
                at_work.update(ids)
                if most:
                    break
        return at_work

    def _free_queue_slots(
        self, state: _State, settings: Slurm, live: Sequence[slurm.QueuedJob], at_work: set[str]
    ) -> int:
        """For how many more jobs, under `max_queued`. A learner holds places for its workers."""
        if settings.max_queued is None:
            return LARGEST_ARRAY
        workers = tuple(f"{Job(job_id, '').workers_name}-" for job_id in at_work)
        others = [job for job in live if job.id not in at_work and not job.name.startswith(workers)]
        ours = (state.groups[state.tasks[job_id].group].settings for job_id in at_work)
        return (settings.max_queued - len(others) - sum(map(_places, ours))) // _places(settings)

    def _adopt(self, state: _State, live: Sequence[slurm.QueuedJob]) -> list[slurm.QueuedJob]:
        """Gives runs to jobs whose submission seemed to fail. Returns those that got none."""
        keys = {f"{self._prefix}-{key}": key for key in state.groups}
        listed = {job.id for job in live}
        state.tasks = {i: t for i, t in state.tasks.items() if i in listed or not t.left}
        found = [job for job in live if job.name in keys and job.id not in state.tasks]
        for job in found:
            self._assign(state, job.id, keys[job.name])
        return [job for job in found if not state.tasks[job.id].runs]

    def _at_work(self, state: _State, live: Sequence[slurm.QueuedJob]) -> set[str]:
        ours = (job for job in live if job.name.startswith(self._prefix))
        return {job.id for job in ours if job.id in state.tasks and not state.tasks[job.id].left}

    def _assign(self, state: _State, job_id: str, key: str) -> None:
        task, group = state.tasks.setdefault(job_id, _Task(key)), state.groups[key]
        log = str(self._folder / f"{job_id}.log")
        job = Job(job_id, f"{self._prefix}-{key}", log=log, cluster=state.cluster)
        task.left = False
        while group.waiting and len(task.runs) < group.settings.runs_per_job:
            run = self._run(name := group.waiting.pop(0))
            if self._is_with(job, run):
                task.runs.append(name)
                run.record_job(job)

    def _still_with(self, job: Job, task: _Task, named: bool = True) -> list[RunDirectory]:
        runs = [run for run in map(self._run, task.runs) if self._is_with(job, run)]
        for run in runs:
            if named and run.job() is None:  # its job.json was damaged
                run.record_job(job)
        return runs

    def _is_with(self, job: Job, run: RunDirectory) -> bool:
        if (now := run.job()) is None:
            return run.job_file.exists()
        return now.id in (None, job.id) and not now.left

    def _request(self, key: str, group: _Group, jobs: int) -> Request:
        settings = group.settings
        return Request(
            name=f"{self._prefix}-{key}",
            resources=settings,
            signal_seconds=settings.signal_seconds,
            arguments=["runs", str(self._scope), key],
            log_folder=self._folder,
            cluster=settings.cluster,
            snapshot=Snapshot(Path(group.snapshot)) if group.snapshot else None,
            array=f"0-{jobs - 1}%{_jobs_at_once(settings)}" if jobs > 1 else None,
            defaults=group.defaults,
            gpus=settings.gpus,
            python=group.python,
        )

    def _run(self, name: str) -> RunDirectory:
        return RunDirectory(self._scope / name)

    def _read(self) -> _State:
        file = self._folder / "backlog.json"
        try:
            state = msgspec.json.decode(read_bytes(file), type=_State)
        except (FileNotFoundError, msgspec.DecodeError):  # its runs show as dead, and resume
            return _State(self._prefix)
        except OSError as error:
            raise RunDirectoryError(f"Cannot read {file}: {error.strerror}") from None
        return state if state.prefix == self._prefix else _State(self._prefix)  # of a copy

    @contextmanager
    def _changing(self) -> Iterator[_State]:
        with Lock(self._folder / ".backlog-lock").held(_LOCK_PATIENCE_SECONDS):
            state = self._read()
            try:
                yield state
            finally:  # jobs that were submitted before an error keep their runs
                write_bytes(self._folder / "backlog.json", msgspec.json.encode(state))


def _key(settings: Slurm) -> str:
    return _digest(repr(msgspec.structs.replace(settings, wait=False)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _jobs_at_once(settings: Slurm) -> int:
    return max(1, settings.max_parallel // settings.runs_per_job)


def _places(settings: Slurm) -> int:
    return 1 + settings.workers - settings.local_workers
