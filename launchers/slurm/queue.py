"""Questions and orders to SLURM's controller. None of them needs accounting."""

import os
import subprocess
from collections.abc import Collection, Sequence
from typing import NamedTuple

from submitit.slurm.slurm import SlurmJobEnvironment

from rlhydra.errors import SlurmError
from rlhydra.runs.directory import Job

_TIMEOUT_SECONDS = 120


class QueuedJob(NamedTuple):
    state: str
    reason: str

    @property
    def running(self) -> bool:
        return self.state == "RUNNING"


def slurm(*command: str, stdin: str | None = None) -> str:
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS
        )
    except FileNotFoundError:
        raise SlurmError(f"There is no {command[0]} here. Is this a SLURM login node?") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} did not answer in {_TIMEOUT_SECONDS} s") from None
    if done.returncode:
        raise SlurmError(f"SLURM refused: {done.stderr.strip()}")
    return done.stdout


def queued_jobs(names: Collection[str]) -> dict[str, QueuedJob]:
    """By job id. Asked for by name, because ids are reused, and unknown ones are an error."""
    if not names:
        return {}
    options = ["--noheader", "--all", "--array", "--format=%i|%T|%r"]
    lines = slurm("squeue", *options, f"--name={','.join(sorted(names))}").splitlines()
    return {job: QueuedJob(*rest) for job, *rest in (line.split("|", 2) for line in lines)}


def cancel(job_ids: Sequence[str], *options: str) -> None:
    if job_ids:
        # Its exit code is passed over: jobs end by themselves at any time, and callers look again.
        subprocess.run(["scancel", "--quiet", *options, *job_ids], capture_output=True)


def own_job() -> Job:
    return Job(SlurmJobEnvironment().job_id, os.environ["SLURM_JOB_NAME"])
