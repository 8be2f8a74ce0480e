"""One composed config, sent where its compute group says."""

import os
import signal
import time
from pathlib import Path

import msgspec

from rlhydra.config.schema import Config, Slurm
from rlhydra.errors import RlhydraError, RunDirectoryError
from rlhydra.launchers.roles.learner_process import run_here
from rlhydra.launchers.slurm.sbatch import own_job
from rlhydra.launchers.status import statuses
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import scope_of


def launch_one(config: Config) -> int:
    if isinstance(config.compute, Slurm):
        return _submit(config, config.compute.wait)
    asked_at = time.time()
    if config.run_dir is not None and (run := RunDirectory(config.run_dir)).exists():
        [status] = statuses([run])
        if status.alive and (job := run.job()) and not job.left:
            raise RunDirectoryError(f"{run.path} is in use by SLURM job {job.id or job.name}")
    return run_here(config, asked_at=asked_at)


def _submit(config: Config, wait: bool) -> int:
    from rlhydra.launchers.dispatch import launch  # a local run starts sooner without these
    from rlhydra.launchers.preflight import Preflight, print_dry_run

    if print_dry_run([config], Path(config.run_dir or "RUN_DIR").absolute()):
        return 0
    (preflight := Preflight()).check([config])
    path = RunDirectory.for_config(config).path
    placed = msgspec.structs.replace(config, run_dir=str(path))
    return launch([placed], scope_of(path), wait, preflight)


def run_for_hydra_launcher(config: Config) -> None:
    """As one task of a launcher of Hydra's own, which expects exceptions and handles USR2."""
    run = RunDirectory.for_config(config)
    if os.environ.get("SUBMITIT_EXECUTOR") == "slurm":
        run.record_job(own_job())
    if run.cancellation():
        raise RlhydraError(f"{run.path} was cancelled")
    if exit_code := run_here(config):
        if exit_code == 128 + signal.SIGUSR2:
            signal.raise_signal(signal.SIGUSR2)  # saved; now submitit's handler requeues
        raise RlhydraError(f"{run.path} was interrupted")
