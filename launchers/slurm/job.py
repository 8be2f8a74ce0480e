"""What a SLURM job runs. It only watches its children, and requeues itself when told to stop.

python -m rlhydra.launchers.slurm.job ROLE ARGUMENTS, where those are one of:

runs SWEEP GROUP                     runs from the sweep's backlog
worker RUN_DIR TOKEN [FIRST_INDEX]   one worker of a distributed run
controller SWEEP [SNAPSHOT]          the command of a search or a population
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from rlhydra.config.schema import SlurmDistributed
from rlhydra.errors import RunDirectoryError, SlurmError
from rlhydra.launchers.children import dismiss, start_worker, submitted_code
from rlhydra.launchers.local.run_queue import POLL_SECONDS, LocalQueue
from rlhydra.launchers.signals import StopRequest, stop_signals
from rlhydra.launchers.slurm.backlog import Backlog
from rlhydra.launchers.slurm.sbatch import own_job, repeat_early_signal
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.launch_record import LaunchRecord
from rlhydra.system import slurm
from rlhydra.system.stop_signals import was_stopped

_MAX_IDLE_REQUEUES = 10
_REFUSED_REQUEUES = 3


class Allocation:
    """A job's runs. Each of them saves, fails and is cancelled by itself."""

    def __init__(self, stop: StopRequest) -> None:
        self._job, self._stop = own_job(), stop
        self._seconds_before: dict[Path, float] = {}  # of the runs that it has
        self._progressed = False
        self.interrupted: list[RunDirectory] = []
        self.failed = False

    def work(self, own_runs: Callable[[], list[RunDirectory]]) -> None:
        """Until none is left that could go on here. It asks again whenever one has ended."""
        with contextlib.closing(LocalQueue()) as queue:
            self._take(own_runs(), queue)
            while queue.held:
                if self._stop.received:
                    queue.stop()
                for run in (ended := queue.poll()):
                    self._settle(run)
                if ended and not self._stop.received:
                    self._take(own_runs(), queue)
                if not ended:
                    time.sleep(POLL_SECONDS)
        self.interrupted = [run for run in self.interrupted if self._may_go_on(run)]

    def _take(self, runs: list[RunDirectory], queue: LocalQueue) -> None:
        for run in runs:
            if run.path not in self._seconds_before:
                try:
                    seconds = run.manifest().seconds
                    queue.submit([(run, run.compute())])
                except RunDirectoryError as error:
                    self._leave(run, str(error))
                else:
                    self._seconds_before[run.path] = seconds

    def _settle(self, run: RunDirectory) -> None:
        try:
            manifest = run.manifest()
        except RunDirectoryError as error:
            self._leave(run, str(error))
            return
        self._progressed |= manifest.seconds > self._seconds_before.get(run.path, 0)
        print(f"{run.path} is {manifest.status} at {manifest.progress:,}")
        if manifest.status == "interrupted" and not run.cancellation():
            self.interrupted.append(run)
        else:
            self._leave(run, manifest.error)

    def _may_go_on(self, run: RunDirectory) -> bool:
        job = run.job() or self._job
        idle = 0 if self._progressed else job.idle_requeues + 1
        run.record_job(msgspec.structs.replace(job, idle_requeues=idle))
        if idle < _MAX_IDLE_REQUEUES:
            return True
        error = f"{idle} jobs in a row ended without progress; raise compute.time_minutes"
        with run.lock.held():
            run.record_failure(error)
        self._leave(run, error)
        return False

    def _leave(self, run: RunDirectory, error: str | None) -> None:
        self._seconds_before.pop(run.path, None)
        run.leave_job(self._job)
        if error:
            self.failed = True
            print(error)


def run_from_backlog(stop: StopRequest, scope: str, group: str) -> int:
    backlog, job, allocation = Backlog(Path(scope)), own_job(), Allocation(stop)
    asked_before = False

    def own_runs() -> list[RunDirectory]:
        nonlocal asked_before
        runs = backlog.runs_of(job, group)
        if runs and asked_before:
            backlog.grow()
        asked_before = True
        return runs

    while True:
        allocation.work(own_runs)
        if allocation.interrupted or (stop.received and backlog.waiting):
            return requeue(stop)
        for _ in slurm.attempts(slurm.PATIENCE_SECONDS, announced=False):
            try:
                if backlog.leave(job, group):
                    return int(allocation.failed)
            except SlurmError as error:
                print(error)
            if stop.received or backlog.runs_of(job, group):
                break
        else:
            print("No job could be submitted for the runs that still wait; use rlhydra resume")
            return 1


def run_worker(stop: StopRequest, path: str, token: str, first_index: str = "0") -> int:
    run = RunDirectory(path)
    if not isinstance(settings := run.compute(), SlurmDistributed):  # it has moved elsewhere since
        return 0
    with submitted_code(run) as search_path, run.following():
        index = int(first_index) + int(os.environ.get("SLURM_ARRAY_TASK_ID", 0))
        child = start_worker(run, index, search_path)
        heartbeat, heard_at = "", time.monotonic()
        while (exit_code := child.process.poll()) is None and not stop.received:
            with contextlib.suppress(OSError):
                latest = run.heartbeat_file.read_text()
                if latest.startswith(token) and latest != heartbeat:
                    heartbeat, heard_at = latest, time.monotonic()
            if time.monotonic() - heard_at > settings.learner_timeout:
                print(f"No sign of the learner in {settings.learner_timeout:g} s; leaving")
                break
            time.sleep(1)
        dismiss([child])
    return requeue(stop) if stop.received else int(bool(exit_code))


def run_controller(stop: StopRequest, path: str, snapshot: str | None = None) -> int:
    from rlhydra.launchers.slurm.controller import running_controller  # only it needs Hydra

    sweep = LaunchRecord(path)
    if sweep.cancellation():
        return 0
    with running_controller(sweep.path, snapshot) as process:
        while process.poll() is None and not stop.received:
            time.sleep(POLL_SECONDS)
        process.send_signal(signal.SIGTERM)
        exit_code = process.wait()
    if was_stopped(exit_code) or (exit_code and stop.received):
        return 0 if sweep.cancellation() else requeue(stop)
    return int(bool(exit_code))


def requeue(stop: StopRequest) -> int:
    job_id, cluster, refusals = str(own_job().id), slurm.own_cluster(), 0
    # Short pauses: a controller that returns after the time limit kills the job within seconds.
    for _ in slurm.attempts(slurm.PATIENCE_SECONDS, longest_pause=3):
        try:
            state = slurm.Queue().jobs(cluster).get(job_id)
            # A job that no longer runs was cancelled, or SLURM is requeueing it already.
            if state and (state.running or state.reason == "TimeLimit"):
                print(f"Requeueing job {job_id}")
                slurm.call("scontrol", "requeue", job_id, cluster=cluster, patience=0)
            break
        except SlurmError as error:
            print(error)
            refusals += not isinstance(error, slurm.SlurmSilentError)
            if refusals == _REFUSED_REQUEUES:
                break
    return int(stop.received is not None)  # the script takes USR2's own code for an early death


def main() -> None:
    roles: dict[str, Callable[..., int]] = {
        "runs": run_from_backlog,
        "worker": run_worker,
        "controller": run_controller,
    }
    with stop_signals() as stop:
        repeat_early_signal()
        sys.exit(roles[sys.argv[1]](stop, *sys.argv[2:]))


if __name__ == "__main__":
    main()
