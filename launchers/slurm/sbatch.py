"""One sbatch request: its script, and how it is tried and submitted without making two jobs."""

import os
import re
import shlex
import signal
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import submitit
from submitit.slurm.slurm import SlurmJobEnvironment

from rlhydra.config.schema import Slurm, WorkerJob
from rlhydra.errors import SlurmError
from rlhydra.runs.launch_record import Job
from rlhydra.runs.snapshot import Snapshot
from rlhydra.system import slurm
from rlhydra.system.files import write_text

JOB_MODULE = "rlhydra.launchers.slurm.job"
SIGNALLED_VARIABLE = "RLHYDRA_SIGNALLED"  # set if USR2 came before the job's Python could note it
LARGEST_ARRAY = 1000  # within SLURM's default MaxArraySize
_FROM_SNAPSHOT = (
    "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)
_LIMIT = re.compile(r"(Max|Grp)Submit")  # as in AssocMaxSubmitJobLimit
_NO_NODES = re.compile("node configuration is not available|node not available|nodes are busy")


class QueueFullError(SlurmError):
    """The site takes no more of this user's jobs for now."""


class _Executor(submitit.SlurmExecutor):
    """Runs a command where submitit would unpickle a function: a job's input is its directory."""

    def script(self, command: str) -> str:
        return str(self._make_submission_file_text(command, uid=""))

    @classmethod
    def affinity(cls) -> int:
        return 2  # a dry run needs no SLURM, and `check` says when there is none


def site_defaults() -> dict[str, str]:
    """Such as SBATCH_ACCOUNT. They hold wherever the config is silent."""
    return {name: value for name, value in os.environ.items() if name.startswith("SBATCH_")}


@dataclass(frozen=True)
class Request:
    name: str
    resources: Slurm | WorkerJob
    signal_seconds: int
    arguments: Sequence[str]  # of the module
    log_folder: Path
    cluster: str | None
    snapshot: Snapshot | None = None  # which the job takes rlhydra from
    array: str | None = None
    defaults: Mapping[str, str] = field(default_factory=dict)
    gpus: int = 0
    module: str = JOB_MODULE
    python: str = sys.executable
    nodes: str | None = None  # a range; the job gets one task on each

    def script(self) -> str:
        # submitit and SLURM both read % in a path as a pattern, so neither gets the user's.
        with tempfile.TemporaryDirectory(prefix="rlhydra-") as scratch:
            executor = _Executor(scratch)
            executor.update_parameters(**self._parameters())
            return executor.script(self._command())

    def check(self) -> str | None:
        """Raises with SLURM's reason if it would reject the request. May return a notice."""
        try:
            self._sbatch("--test-only", patience=slurm.PATIENCE_SECONDS)
        except SlurmError as error:
            if not _NO_NODES.search(str(error)) or not self._could_run_later():
                raise
            return "No node that fits is in service now. The jobs will wait for one."
        return None

    def submit(self) -> Job:
        """The name must be unique: it shows whether a lost call arrived."""

        def attempt(is_repeat: bool) -> Job:
            arrived = self._ids() if is_repeat else []
            job_id = arrived[0] if arrived else self.submit_once()
            if is_repeat:  # the controller may have come to the lost call only now
                slurm.cancel(self._job(other) for other in self._ids() if other != job_id)
            return self._job(job_id)

        return slurm.patiently(attempt, slurm.PATIENCE_SECONDS)

    def submit_once(self) -> str:
        self.log_folder.mkdir(parents=True, exist_ok=True)
        write_text(self.log_folder / f"{self.name}.sh", self.script())
        return _job_id(self._sbatch("--parsable", patience=0))

    def _job(self, job_id: str) -> Job:
        log = self.log_folder / f"{job_id}.log"
        return Job(job_id, self.name, log=str(log), cluster=self.cluster)

    def _ids(self) -> list[str]:
        jobs = (job for job in slurm.Queue().jobs(self.cluster).values() if job.name == self.name)
        return sorted({job.id.partition("_")[0] for job in jobs}, key=int)

    def _could_run_later(self) -> bool:
        """--test-only answers alike for drained nodes and for none. A real job tells them apart."""
        try:
            job_id = _job_id(self._sbatch("--parsable", "--begin=now+600", script="#!/bin/sh\n"))
        except QueueFullError:
            return True
        try:
            job = slurm.Queue(slurm.PATIENCE_SECONDS).jobs(self.cluster).get(job_id)
            return job is None or job.reason != "PartitionConfig"
        finally:
            slurm.cancel([self._job(job_id)])

    def _sbatch(self, *more: str, script: str | None = None, patience: float = 0) -> str:
        own = self.script()
        # On the command line too, since an SBATCH_ variable would win over the script.
        header = own.partition("\n\n# setup")[0].splitlines()
        options = [shlex.split(line)[1] for line in header if line.startswith("#SBATCH")]
        try:
            return slurm.call(
                "sbatch",
                *options,
                *more,
                stdin=script or own,
                patience=patience,
                variables=self.defaults,
            )
        except SlurmError as error:
            if _LIMIT.search(str(error)):
                raise QueueFullError(str(error)) from None
            raise

    def _command(self) -> str:
        # Since SLURM 22.05, srun does not inherit the job's CPUs per task. Under --export=NONE it
        # would not inherit what the set-up lines have exported either.
        srun = ["srun", "--unbuffered", "--export=ALL", f"--cpus-per-task={self.resources.cpus}"]
        source = ["-c", _FROM_SNAPSHOT, str(self.snapshot.file)] if self.snapshot else ["-m"]
        step = shlex.join([*srun, self.python, "-uP", *source, self.module, *self.arguments])
        return (
            f"step() {{ {step}; }}\n"
            "# USR2 kills a Python that is still starting. It is then started again, and told.\n"
            f"step || {{ code=$?; [ $code = {128 + signal.SIGUSR2} ] || exit $code; "
            f"{SIGNALLED_VARIABLE}=1 step; }}"
        )

    def _parameters(self) -> dict[str, Any]:
        resources, name = self.resources, self.cluster
        job_id = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if self.array else "$SLURM_JOB_ID"
        options: dict[str, Any] = {"output": os.devnull, "requeue": True}
        options |= {"array": self.array} if self.array else {}
        options |= {"clusters": self.cluster} if self.cluster else {}
        options |= {key: value for key, value in resources.sbatch.items() if value is not False}
        return {
            "job_name": self.name,
            "partition": resources.partition,
            "account": resources.account,
            "qos": resources.qos,
            "constraint": resources.constraint,
            "time": resources.time_minutes,
            "nodes": self.nodes or 1,
            "ntasks_per_node": None if self.nodes else 1,  # with it, SLURM gives the fewest
            "cpus_per_task": resources.cpus,
            "gpus_per_node": self.gpus or None,
            "mem": resources.memory_gb and f"{round(resources.memory_gb * 1024)}M",
            "signal_delay_s": self.signal_seconds,
            "wckey": None,
            "stderr_to_stdout": True,
            "use_srun": False,
            "additional_parameters": options,
            "setup": [
                f'exec >>{shlex.quote(str(self.log_folder))}/"{job_id}.log" 2>&1',
                f"trap 'export {SIGNALLED_VARIABLE}=1' USR2",
                *([f"export {slurm.CLUSTER_VARIABLE}={shlex.quote(name)}"] if name else []),
                *resources.setup,
            ],
        }


def largest_array(cluster: str | None) -> int:
    """How many tasks one array may have at this site."""
    try:
        settings = slurm.call("scontrol", "show", "config", cluster=cluster, patience=0)
    except slurm.SlurmSilentError:
        raise
    except SlurmError:
        return LARGEST_ARRAY
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", settings)
    return max(1, min([LARGEST_ARRAY, *map(int, limits)]))


def own_job() -> Job:
    name = os.environ["SLURM_JOB_NAME"]
    return Job(SlurmJobEnvironment().job_id, name, cluster=slurm.own_cluster())


def repeat_early_signal() -> None:
    """Raises the USR2 that came before this process had a handler for it, if one did."""
    if os.environ.pop(SIGNALLED_VARIABLE, None):
        signal.raise_signal(signal.SIGUSR2)


def _job_id(printed: str) -> str:
    if not (found := re.findall(r"(?m)^(?:Submitted batch job )?(\d+)(?:;\S+)?$", printed)):
        raise SlurmError(f"sbatch named no job, but printed: {printed.strip()}")
    return str(found[-1])
