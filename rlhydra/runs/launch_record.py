"""Which SLURM job has a run, and whether the run has been cancelled. Anyone may write these."""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import yaml

from rlhydra.runs.layout import Layout
from rlhydra.system.files import is_same_file, read_bytes, write_json, write_text


class Job(msgspec.Struct, frozen=True):
    """job.json. It is not in the manifest, which belongs to the job once that is submitted."""

    id: str | None  # None while the run waits for one of the jobs whose names begin with `name`
    name: str
    idle_requeues: int = 0  # in a row, without a step made
    user: int | None = None
    run: str | None = None  # the directory that was submitted, which tells it from a copy
    log: str | None = None
    left: bool = False  # the job has done with this run, though it may go on with others
    cluster: str | None = None  # compute.cluster

    @property
    def workers_name(self) -> str:
        """How the names of its workers' jobs begin."""
        return f"rlhydra-workers-{self.id}"


class LaunchRecord(Layout):
    """A sweep has one too, for the job of its controller."""

    def job(self) -> Job | None:
        """The SLURM job that it was last given to. A copy of a run has none."""
        try:
            job = msgspec.json.decode(read_bytes(self.job_file), type=Job)
            submitted = Path(job.run or yaml.safe_load(read_bytes(self.config_file))["run_dir"])
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError, yaml.YAMLError):
            return None
        except (LookupError, TypeError):  # of a damaged config
            return job
        is_copy = submitted != self.path and submitted.is_dir()
        return None if is_copy and not is_same_file(submitted, self.path) else job

    def record_job(self, job: Job) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        job = msgspec.structs.replace(job, run=str(self.path), user=os.getuid())
        write_json(self.job_file, msgspec.to_builtins(job))

    def leave_job(self, job: Job) -> None:
        """Unless the run has been given to another since."""
        if (now := self.job()) and (now.id, now.name) == (job.id, job.name):
            self.record_job(msgspec.structs.replace(now, left=True))

    def cancellation(self) -> str | None:
        """Why the run must not be started or requeued, if it must not."""
        try:
            return read_bytes(self.cancellation_file).decode(errors="replace")
        except FileNotFoundError:
            return None

    def mark_cancelled(self, reason: str) -> None:
        write_text(self.cancellation_file, reason)

    def forget_launch(self, asked_at: float) -> None:
        """For a command that was typed then. A cancellation that came later is meant for it."""
        self.job_file.unlink(missing_ok=True)
        self.kill_file.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            if not asked_at < self.cancellation_file.stat().st_mtime <= time.time():
                self.cancellation_file.unlink()
