"""The replay in another run's checkpoint, as the episodes that filled it."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from rlhydra.buffers.uniform import UniformBuffer
from rlhydra.building.agent import build_agent
from rlhydra.datasets.rewards import RewardMap
from rlhydra.engine.components import build_buffer
from rlhydra.engine.migration import load_replay, why_steps_are_lost
from rlhydra.envs.episodes import Segment
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError
from rlhydra.runs.directory import RunDirectory


def stored_episodes(
    run: RunDirectory, spaces: Spaces, checkpoint: Path, key: str
) -> Iterator[Segment]:
    """Oldest first, with raw rewards. One that had not ended is truncated. `key` asks for them."""
    config = run.config()
    if config.buffer.traits.regime != "off_policy":
        raise ConfigError(f"{key}: {run.path} has no replay")
    if run.manifest().cleaned:
        raise ConfigError(f"{key}: rlhydra clean has removed the replay of {run.path}")
    rewards = RewardMap(run.manifest().reward_scale, config.train.reward_shift)
    with closing(build_buffer(config, spaces, build_agent(config, spaces))) as buffer:
        if not isinstance(buffer, UniformBuffer):
            raise ConfigError(f"{key}: needs a run whose replay is not in Reverb")
        load_replay(checkpoint, buffer)
    if reason := why_steps_are_lost(run):
        raise ConfigError(f"{key}: {reason}")
    if not len(buffer):
        raise ConfigError(f"{key}: the replay of {run.path} is empty")
    for steps in buffer.items.episodes():
        terminated = steps.pop("discount") == 0
        first = np.arange(len(terminated)) == 0
        ends = {"first": first, "terminated": terminated, "truncated": first[::-1] & ~terminated}
        yield Segment(steps | ends | {"reward": rewards.undo(steps["reward"])})
