"""A run as one task of a launcher of Hydra's own, which expects a score or an exception."""

import atexit
import os
import signal
import sys
from collections.abc import Callable

import msgspec
from omegaconf import DictConfig

from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError, RlhydraError
from rlhydra.launchers.roles.learner_process import run_here
from rlhydra.launchers.single import launch_one
from rlhydra.launchers.slurm.sbatch import own_job
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.streams import guard_output

NO_SECOND_LAUNCHER = "compute=slurm submits jobs itself; leave out hydra/launcher"


def run_as_hydra_task(requested: Callable[[], Config], hydra: DictConfig) -> float | None:
    """Returns the run's final evaluation return."""
    if _in_submitit():
        guard_output()
    try:
        return _run(_placed(requested(), hydra), hydra)
    except Exception:
        if _in_submitit():  # which stores the exception and exits with 0, so SLURM says COMPLETED
            atexit.register(os._exit, 1)
        raise


def _placed(config: Config, hydra: DictConfig) -> Config:
    """Our grid gives each task its run_dir. Under another sweeper, it is the task's own folder."""
    if hydra.runtime.choices["hydra/sweeper"] == "grid":
        return config
    folder = hydra.runtime.output_dir
    if config.run_dir not in (None, folder):
        raise ConfigError("run_dir: a sweep names its runs itself; set hydra.sweep.dir instead")
    return msgspec.structs.replace(config, run_dir=folder)


def _run(config: Config, hydra: DictConfig) -> float | None:
    run = RunDirectory.for_config(config)
    if config.compute.on_slurm:
        if hydra.runtime.choices["hydra/launcher"] != "basic":
            raise ConfigError(NO_SECOND_LAUNCHER)
        exit_code = launch_one(config, wait=True)
        if config.compute.is_dry_run:
            return None
    elif _in_submitit():
        if os.environ["SUBMITIT_EXECUTOR"] == "slurm":
            run.record_job(own_job())
        if run.cancellation():
            raise RlhydraError(f"{run.path} was cancelled")
        if (exit_code := run_here(config)) == 128 + signal.SIGUSR2:
            signal.raise_signal(signal.SIGUSR2)  # saved; now submitit's handler requeues
    else:
        exit_code = launch_one(config)
    if exit_code > 128 and not _in_submitit():
        sys.exit(exit_code)  # after an exception, Hydra would go on with the next task
    if exit_code:
        manifest = run.manifest()
        raise RlhydraError(f"{run.path} is {manifest.status}. {manifest.error or ''}".strip())
    return run.manifest().eval_return


def _in_submitit() -> bool:
    return "SUBMITIT_EXECUTOR" in os.environ
