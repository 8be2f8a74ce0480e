"""Whether a replay buffer fits in memory. Asking needs no TensorFlow."""

import math

import numpy as np

from rlhydra.config.schema import Config, Slurm
from rlhydra.envs.spaces import Leaf, Spaces, image_axes
from rlhydra.errors import ConfigError
from rlhydra.system.machine import usable_memory

BOOKKEEPING_BYTES = 33  # for each step of a store: its link, stream, episode and so on
REVERB_ITEM_BYTES = 1500  # that Reverb takes beside each row
_SMALLEST_SHARED_PLANE = 256  # bytes; below it, a plane's number costs about what sharing saves


def has_frames(leaf: Leaf) -> bool:
    """Whether replay shares its planes between steps."""
    return _plane_bytes(leaf) >= _SMALLEST_SHARED_PLANE


def stored_bytes(leaf: Leaf) -> int:
    """For each step. Of an image, one new frame is assumed: in colour, if an axis is 3 long."""
    whole = math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize
    if not has_frames(leaf):
        return whole
    planes = whole // _plane_bytes(leaf)
    return (3 if planes % 3 == 0 else 1) * (_plane_bytes(leaf) + 8) + 4 * planes


def _plane_bytes(leaf: Leaf) -> int:
    axes = image_axes(leaf.shape) if leaf.is_image else None
    return math.prod(leaf.shape[axis] for axis in axes) if axes else 0


def require_memory(rows: int, row_bytes: int, limit: tuple[float, str] | None = None) -> None:
    total, owner = limit or usable_memory()
    if rows * row_bytes > total:
        raise ConfigError(
            f"buffer.capacity: {rows:,} items of {row_bytes:,} bytes need "
            f"{rows * row_bytes / 1e9:,.1f} GB, and {owner} has {total / 1e9:,.1f} GB"
        )


def check_replay_fits(config: Config, spaces: Spaces) -> None:
    """Before a run has a directory or a job. The buffer checks again, with an agent's memories."""
    limit = None
    if isinstance(config.compute, Slurm):  # a login node says nothing of the others
        limit = (config.compute.memory_gb or math.inf) * 2**30, "compute.memory_gb"
    require_memory(*replay_size(config, spaces), limit)


def replay_size(config: Config, spaces: Spaces) -> tuple[int, int]:
    """The most steps that it will hold, and the bytes of each. Zero for a user's own buffer."""
    steps = config.buffer.arguments.get("capacity")
    if steps is None or not config.buffer.target.startswith(f"{__package__}."):
        return 0, 0
    if config.train.episodes_per_iteration is None and not config.init.replay:
        steps = min(
            steps, config.train.env_steps * spaces.actions_per_step // config.env.action_repeat
        )
    observations = BOOKKEEPING_BYTES + sum(map(stored_bytes, spaces.leaves))
    if config.buffer.in_reverb:
        observations = 2 * spaces.observation_bytes + REVERB_ITEM_BYTES
    reward_and_discount = 8
    return steps, observations + spaces.action_bytes + spaces.extras_bytes + reward_and_discount
