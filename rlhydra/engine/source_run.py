"""What another run has left: its agent, and its replay as the episodes that filled it."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from rlhydra.buffers.uniform import UniformBuffer
from rlhydra.building.agent import acting_variables, build_agent, sha256_of, weights_sha256
from rlhydra.datasets.rewards import RewardMap
from rlhydra.engine.components import build_buffer
from rlhydra.engine.migration import load_replay, why_steps_are_lost
from rlhydra.engine.normalization import Normalization
from rlhydra.engine.saved_agent import SavedAgent
from rlhydra.envs.episodes import Segment
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError
from rlhydra.networks.structure import Structure, variables_of
from rlhydra.policies.folders import copy_of_policy, describe_policy, spaces_of, weights_of
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.directory import RunDirectory


class SourceRun:
    """A run's agent as it was, for the `key` that names it. `parts` are those with kept weights."""

    def __init__(self, path: str, policy: str, key: str = "init.run") -> None:
        self.run = run = RunDirectory(path)
        run.reach_users_modules()
        try:
            self.config = run.config()
        except ConfigError as error:
            raise ConfigError(f"{key}: its agent cannot be built here: {error}") from None
        self.manifest = run.manifest()  # before the weights, in case it finishes meanwhile
        self.checkpoint = Checkpoints(run.checkpoints).newest()
        with copy_of_policy(run.policy, policy) as saved:
            self.spaces, acting = spaces_of(saved), weights_of(saved)
            self.progress: int = describe_policy(saved)["progress"]
        self.agent = agent = build_agent(self.config, self.spaces)
        self.parts = Structure(agent).parts
        normalization = Normalization(self.config, agent, self.manifest.reward_scale)
        self.statistics = normalization.statistics
        self.is_whole = policy == "latest" and self.checkpoint is not None
        if self.checkpoint and self.is_whole:
            self.statistics = SavedAgent(agent).read(self.checkpoint, self.statistics, traced=False)
            normalization.go_on_from(self.statistics)
            agent.run_schedules.advance(self.progress)
            self.sha256 = weights_sha256(agent)
        else:
            for variable, value in zip(variables := acting_variables(agent), acting, strict=True):
                variable.assign(value)
            self.sha256, known = sha256_of(variables), set(map(id, variables))
            self.parts = {
                name: part
                for name, part in self.parts.items()
                if all(id(v) in known for holder in part for v in variables_of(holder))
            }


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
    for steps in buffer.episodes():
        terminated = steps.pop("discount") == 0
        first = np.arange(len(terminated)) == 0
        ends = {"first": first, "terminated": terminated, "truncated": first[::-1] & ~terminated}
        yield Segment(steps | ends | {"reward": rewards.undo(steps["reward"])})
