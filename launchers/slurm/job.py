"""What a SLURM job runs: it watches one learner or worker, and requeues itself when told to stop.

python -m rlhydra.launchers.slurm.job learner LIST_OF_RUNS | worker RUN_DIR TOKEN
"""

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import msgspec

from rlhydra.config.schema import Slurm, SlurmDistributed
from rlhydra.launchers.local.children import describe_exit
from rlhydra.launchers.local.worker_pool import dismiss, start_worker
from rlhydra.launchers.roles.background import record_end, start_learner
from rlhydra.launchers.roles.signals import StopRequest, stop_signals
from rlhydra.launchers.slurm.queue import own_job, queued_jobs, slurm
from rlhydra.runs.directory import RunDirectory

_POLL_SECONDS = 0.2
_MOST_IDLE_REQUEUES = 10


def tend_learner(run: RunDirectory, stop: StopRequest) -> int:
    settings = run.config().compute
    trained_before = run.manifest().seconds
    exit_code = 0
    for _ in range(1 + (settings.retries if isinstance(settings, Slurm) else 0)):
        if stop.received or run.cancellation():
            break
        exit_code = _run_learner(run, stop)
        print(f"The learner of {run.path} {describe_exit(exit_code)}")
        if not run.manifest().under_way:
            break
    record_end(run, exit_code, stopping=bool(stop.received or run.cancellation()))
    manifest = run.manifest()
    if manifest.status == "interrupted" and not run.cancellation():
        job = run.job() or own_job()
        idle = job.idle_requeues + 1 if manifest.seconds <= trained_before else 0
        run.record_job(msgspec.structs.replace(job, idle_requeues=idle))
        if idle < _MOST_IDLE_REQUEUES:
            return _requeue(stop)
        error = f"{idle} jobs in a row ended without progress; raise compute.time_minutes"
        with run.lock.held(), run.changing() as manifest:
            manifest.fail(error)
        return 1
    if manifest.status == "failed":
        print(manifest.error)
        return 1
    return 0


def _run_learner(run: RunDirectory, stop: StopRequest) -> int:
    child = start_learner(run)
    while (exit_code := child.process.poll()) is None:
        if stop.received or run.cancellation():
            child.process.send_signal(signal.SIGTERM)
            child.process.wait()
        time.sleep(_POLL_SECONDS)
    child.kill()
    return exit_code


def tend_worker(run: RunDirectory, index: int, token: str, stop: StopRequest) -> int:
    settings = run.config().compute
    if not isinstance(settings, SlurmDistributed):  # the run has since been resumed elsewhere
        return 0
    child = start_worker(run, index)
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
    return _requeue(stop) if stop.received else int(bool(exit_code))


def _requeue(stop: StopRequest) -> int:
    job = own_job()
    state = queued_jobs([job.name]).get(job.id)
    # A job that no longer runs was cancelled, or SLURM is requeueing it already.
    if state and (state.running or state.reason == "TimeLimit"):
        print(f"Requeueing job {job.id}")
        slurm("scontrol", "requeue", job.id)
    return stop.exit_code


def main() -> None:
    role, path, *token = sys.argv[1:]
    index = int(os.environ.get("SLURM_ARRAY_TASK_ID", 0))
    with stop_signals() as stop:
        if role == "worker":
            sys.exit(tend_worker(RunDirectory(path), index, token[0], stop))
        run = RunDirectory(json.loads(Path(path).read_bytes())[index])
        if run.job() is None:  # its submitter was killed before it could note the id
            run.record_job(own_job())
        sys.exit(tend_learner(run, stop))


if __name__ == "__main__":
    main()
