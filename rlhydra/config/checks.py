"""Rules that involve more than one key."""

from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError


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
