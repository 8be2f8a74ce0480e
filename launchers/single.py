"""One composed config, sent where its compute group says."""

import time
from pathlib import Path

import msgspec

from rlhydra.config.schema import Config
from rlhydra.errors import RunDirectoryError
from rlhydra.launchers.debugging import asks_to_debug, debug
from rlhydra.launchers.roles.learner_process import run_here
from rlhydra.launchers.status import statuses
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import scope_of


def launch_one(config: Config, wait: bool = False) -> int:
    if asks_to_debug(config):
        return debug(config)
    if config.compute.on_slurm:
        return _submit(config, wait or config.compute.waits)
    asked_at = time.time()
    if config.run_dir is not None and (run := RunDirectory(config.run_dir)).exists():
        [status] = statuses([run])
        if status.alive and (job := run.job()) and not job.left:
            raise RunDirectoryError(f"{run.path} is in use by SLURM job {job.id or job.name}")
    return run_here(config, asked_at=asked_at)


def _submit(config: Config, wait: bool) -> int:
    from rlhydra.launchers.dispatch import launch  # a local run starts sooner without these
    from rlhydra.launchers.preflight import Preflight
    from rlhydra.launchers.slurm.scheduler import print_dry_run

    if print_dry_run([config], Path(config.run_dir or "RUN_DIR").absolute()):
        return 0
    (preflight := Preflight()).check([config])
    path = RunDirectory.for_config(config).path
    placed = msgspec.structs.replace(config, run_dir=str(path))
    return launch([placed], scope_of(path), wait, preflight)
