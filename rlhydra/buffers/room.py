"""Whether a replay buffer fits in memory. Asking needs no TensorFlow."""

import math
import os
from pathlib import Path

import numpy as np
import psutil

from rlhydra.config.schema import Config, Slurm
from rlhydra.envs.spaces import Continuous, Spaces
from rlhydra.errors import ConfigError


def usable_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> tuple[float, str]:
    """The least of the machine's, a container's and a SLURM job's bytes, and whose they are."""
    limits = [(psutil.virtual_memory().total, "this machine")]
    for file in (cgroup / "memory.max", cgroup / "memory/memory.limit_in_bytes"):  # v2, v1
        if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
            limits.append((int(text), "this container"))
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE") or 0):
        limits.append((megabytes << 20, "this job"))
    return min(limits)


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
    observation = sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in spaces.leaves)
    action = len(spaces.action.low) if isinstance(spaces.action, Continuous) else 1
    limit = None
    if isinstance(config.compute, Slurm):  # a login node says nothing of the others
        limit = (config.compute.memory_gb or math.inf) * 2**30, "compute.memory_gb"
    require_memory(steps, 2 * observation + 4 * (action + 2), limit)
