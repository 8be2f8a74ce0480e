"""Rules that involve more than one key."""

import re

from rlhydra.config.schema import Config, Slurm, SlurmDistributed, WorkerJob
from rlhydra.errors import ConfigError

_OUR_SBATCH_OPTIONS = {
    *("job-name", "array", "output", "error", "signal", "no-requeue", "wait", "parsable"),
    *("nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "time", "clusters"),
}


def check_combinations(config: Config) -> None:
    train = config.train
    if train.num_envs < config.compute.workers:
        raise ConfigError(
            f"train.num_envs={train.num_envs} leaves some of "
            f"compute.workers={config.compute.workers} without an environment"
        )
    if (train.env_steps - train.warmup_steps) * train.updates_per_step < 1:
        raise ConfigError(
            f"train.env_steps={train.env_steps} ends before the first update, given "
            f"train.warmup_steps={train.warmup_steps} and "
            f"train.updates_per_step={train.updates_per_step}"
        )
    capacity = config.buffer.arguments.get("capacity")
    needed = {
        "agent.batch_size": config.agent.batch_size,
        "train.steps_per_iteration": train.steps_per_iteration,
        "train.num_envs": train.num_envs,
    }
    for key, size in needed.items():
        if capacity is not None and capacity < size:
            raise ConfigError(f"buffer.capacity={capacity} cannot hold {key}={size}")
    for position, wrapper in enumerate(config.env.wrappers):
        if not isinstance(wrapper.get("_target_"), str):
            raise ConfigError(f"env.wrappers[{position}]: needs a _target_ that names the wrapper")
    if isinstance(compute := config.compute, Slurm):
        _check_job("compute", compute, compute.signal_seconds)
    if isinstance(compute, SlurmDistributed):
        _check_job("compute.worker_job", compute.worker_job, compute.signal_seconds)


def _check_job(prefix: str, job: Slurm | WorkerJob, signal_seconds: int) -> None:
    if job.time_minutes * 60 <= signal_seconds:
        raise ConfigError(
            f"{prefix}.time_minutes={job.time_minutes} leaves no time before the signal to save, "
            f"at compute.signal_seconds={signal_seconds}"
        )
    for option in job.sbatch:
        if not re.fullmatch(r"[a-z][\w-]*", option):
            raise ConfigError(f"{prefix}.sbatch: {option!r} is not the name of an sbatch option")
        if option.replace("_", "-") in _OUR_SBATCH_OPTIONS:
            raise ConfigError(f"{prefix}.sbatch.{option}: rlhydra relies on its own value for this")
