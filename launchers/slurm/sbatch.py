"""One sbatch request: its script, and handing it to SLURM through submitit."""

import contextlib
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from rlhydra.config.schema import Slurm, WorkerJob
from rlhydra.errors import SlurmError
from rlhydra.launchers.slurm.queue import slurm


class _Executor(submitit.SlurmExecutor):
    """Runs a command where submitit would unpickle a function: a job's input is its directory."""

    def script(self, command: str) -> str:
        return str(self._make_submission_file_text(command, uid=""))

    def submit_command(self, command: str) -> str:
        return str(self._submit_command(command).job_id)

    @classmethod
    def affinity(cls) -> int:
        return 2  # a dry run needs no SLURM, and `check` says when there is none


@dataclass(frozen=True)
class Request:
    name: str
    resources: Slurm | WorkerJob
    signal_seconds: int
    arguments: list[str]  # of rlhydra.launchers.slurm.job
    log_folder: Path
    array: str | None = None

    def script(self) -> str:
        with self._executor() as executor:
            return executor.script(self._command())

    def check(self) -> None:
        """Raises with SLURM's reason if it would reject the request."""
        with _outside_any_job():
            slurm("sbatch", "--test-only", stdin=self.script())

    def submit(self) -> str:
        self.log_folder.mkdir(parents=True, exist_ok=True)
        (self.log_folder / f"{self.name}.sh").write_text(self.script())
        with self._executor() as executor, _outside_any_job():
            try:
                return executor.submit_command(self._command())
            except FailedJobError as error:
                raise SlurmError(f"SLURM refused: {error}") from None

    def _command(self) -> str:
        # Since SLURM 22.05, srun does not inherit the job's CPUs per task.
        srun = ["srun", "--unbuffered", f"--cpus-per-task={self.resources.cpus}"]
        python = [sys.executable, "-u", "-m", "rlhydra.launchers.slurm.job"]
        return shlex.join([*srun, *python, *self.arguments])

    @contextlib.contextmanager
    def _executor(self) -> Iterator[_Executor]:
        # submitit and SLURM both read % in a path as a pattern, so neither gets the user's.
        with tempfile.TemporaryDirectory(prefix="rlhydra-") as scratch:
            executor = _Executor(scratch)
            executor.update_parameters(**self._parameters())
            yield executor

    def _parameters(self) -> dict[str, Any]:
        resources = self.resources
        job_id = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if self.array else "$SLURM_JOB_ID"
        options: dict[str, Any] = {"output": os.devnull, "requeue": True}
        options |= {"array": self.array} if self.array else {}
        options |= {key: value for key, value in resources.sbatch.items() if value is not False}
        gpus = resources.gpus if isinstance(resources, Slurm) else 0
        return {
            "job_name": self.name,
            "partition": resources.partition,
            "account": resources.account,
            "qos": resources.qos,
            "constraint": resources.constraint,
            "time": resources.time_minutes,
            "ntasks_per_node": 1,
            "cpus_per_task": resources.cpus,
            "gpus_per_node": gpus or None,
            "mem": resources.memory_gb and f"{round(resources.memory_gb * 1024)}M",
            "signal_delay_s": self.signal_seconds,
            "wckey": None,
            "stderr_to_stdout": True,
            "use_srun": False,
            "additional_parameters": options,
            "setup": [
                f'exec >>{shlex.quote(str(self.log_folder))}/"{job_id}.log" 2>&1',
                *resources.setup,
            ],
        }


@contextlib.contextmanager
def _outside_any_job() -> Iterator[None]:
    """A job's own SLURM variables would leak into a job that it submits."""
    kept = {k: v for k, v in os.environ.items() if re.fullmatch("SLURM_CONF.*|SBATCH_.*", k)}
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        yield
