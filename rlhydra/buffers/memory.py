"""Whether a replay buffer fits in memory. Asking needs no TensorFlow."""

import math

from rlhydra.config.schema import Config, Slurm
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError
from rlhydra.system.machine import usable_memory

BOOKKEEPING_BYTES = 33  # for each step of a store: its link, stream, episode and so on


def require_memory(rows: int, row_bytes: int, limit: tuple[float, str] | None = None) -> None:
    total, owner = limit or usable_memory()
    if rows * row_bytes > total:
        raise ConfigError(
            f"buffer.capacity: {rows:,} items of {row_bytes:,} bytes need "
            f"{rows * row_bytes / 1e9:,.1f} GB, and {owner} has {total / 1e9:,.1f} GB"
        )


def check_replay_fits(config: Config, spaces: Spaces) -> None:
    """Before a run has a directory or a job. The buffer checks again, with an agent's memories."""
    steps = config.buffer.arguments.get("capacity")
    if steps is None or not config.buffer.target.startswith(f"{__package__}."):
        return
    if config.train.episodes_per_iteration is None:
        steps = min(steps, config.budget)
    limit = None
    if isinstance(config.compute, Slurm):  # a login node says nothing of the others
        limit = (config.compute.memory_gb or math.inf) * 2**30, "compute.memory_gb"
    step_bytes = spaces.observation_bytes + spaces.action_bytes + 8  # with reward and discount
    packed = not config.buffer.target.endswith(".UniformBuffer")  # holds both observations
    require_memory(
        steps, step_bytes + (spaces.observation_bytes if packed else BOOKKEEPING_BYTES), limit
    )
