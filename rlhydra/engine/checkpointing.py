"""Everything that a learner writes into its run directory, and reads back to resume."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.agents.base import Agent
from rlhydra.agents.building import acting_variables
from rlhydra.backend.products import kernels_in_use
from rlhydra.backend.startup import device_name
from rlhydra.buffers.base import Buffer
from rlhydra.config.schema import Config
from rlhydra.datasets.rewards import RewardMap
from rlhydra.engine.running_statistics import RunningStatistics
from rlhydra.engine.state import LearnerState
from rlhydra.envs.episodes import EnvState
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError, DivergedError
from rlhydra.policies.saving import PolicyWriter
from rlhydra.redaction import masked_text
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.manifest import Source
from rlhydra.runs.metrics import MetricsFile, Row, read_rows
from rlhydra.system.arrays import from_bytes, to_bytes
from rlhydra.system.files import plain_name

_STATE_FILE = "learner.msgpack"
AGENT_PREFIX = "agent"
log = logging.getLogger(__name__)


class RunWriter:
    """Making one restores the buffer and `state` from the newest checkpoint."""

    def __init__(
        self,
        config: Config,
        directory: RunDirectory,
        spaces: Spaces,
        agent: Agent,
        buffer: Buffer,
        normalization: RunningStatistics,
        rewards: RewardMap,
    ) -> None:
        self.normalization, self.rewards = normalization, rewards
        self._directory = directory
        self._agent = agent
        self._buffer = buffer
        self._agent_checkpoint = tf.train.Checkpoint(
            agent=agent, noise=list(agent.run_generators), **normalization.saved
        )
        self._policies = PolicyWriter(agent.policy, spaces)
        self._resumed_from = Checkpoints(directory.checkpoints).newest()
        self.state = self._restore(config, self._resumed_from)
        self._metrics = MetricsFile(directory.metrics_file, self.state.metrics_bytes)
        self._publish_progress()
        with directory.changing() as manifest:
            manifest.reward_scale = rewards.scale
            changes = manifest.begin_stretch(self.state.progress, kernels_in_use(), device_name())
        for change in changes:
            self.warn(change)

    @property
    def resumed(self) -> bool:
        return self._resumed_from is not None

    def try_saving(self) -> None:
        """Finds out now, and not at the end of the budget, if the agent cannot be saved."""
        with tempfile.TemporaryDirectory(prefix="rlhydra-") as folder:
            try:
                self._agent_checkpoint.write(f"{folder}/{AGENT_PREFIX}")
                self._policies.write(Path(folder, "policy"), {}, [])
            except (AssertionError, NotImplementedError, TypeError, ValueError) as error:
                raise ConfigError(f"The agent cannot be checkpointed: {error}") from error

    def restore_agent(self) -> None:
        if self._resumed_from:
            with plain_name(self._resumed_from) as folder:
                prefix = str(folder / AGENT_PREFIX)
                checkpoint = self._agent_checkpoint
                if not any(key.startswith("noise/") for key, _ in tf.train.list_variables(prefix)):
                    checkpoint = tf.train.Checkpoint(agent=self._agent)  # of format 1
                checkpoint.read(prefix).assert_consumed()

    def warn(self, text: str) -> None:
        """Says once what weakens the result, and keeps it in run.json for reports."""
        if (text := masked_text(text)) not in self._directory.manifest().warnings:
            log.warning("Warning: %s", text)
            with self._directory.changing() as manifest:
                manifest.warnings.append(text)

    def rows(self) -> list[Row]:
        return read_rows(self._directory.metrics_file)

    def write_row(self, row: Row) -> None:
        self._directory.lock.require_kept()
        self._metrics.write(row)
        speed = row.get(f"speed/{'updates' if self.state.offline else 'env_steps'}_per_second")
        self._publish_progress(train_return=row.get("train/return"), speed=speed)

    def save_policy(self, name: str) -> None:
        state = self.state
        evaluated = state.evaluated_at == state.position
        facts = self._progress() | {"eval_return": state.eval_return if evaluated else None}
        self._policies.write(self._directory.for_writing().policy / name, facts, state.weights[-1])

    def save_checkpoint(self) -> None:
        if not all(np.isfinite(v.numpy()).all() for v in self._agent.trainable_variables):
            raise DivergedError("the weights turned NaN or infinite")
        self.state.metrics_bytes = self._metrics.sync()
        checkpoints = Checkpoints(self._directory.for_writing().checkpoints)
        with checkpoints.writing() as folder:
            (folder / _STATE_FILE).write_bytes(to_bytes(self.state))
            self._agent_checkpoint.write(str(folder / AGENT_PREFIX))
            self._buffer.save(folder)
            self._directory.lock.require_kept()
        self._buffer.saved_in(checkpoints.folders()[-1])
        self._publish_progress()
        self.save_policy("latest")

    def note_source(self, source: Source) -> None:
        with self._directory.changing() as manifest:
            manifest.source = source

    def close(self) -> None:
        self._metrics.close()

    def _restore(self, config: Config, folder: Path | None) -> LearnerState:
        keys = ("workers", "strategy", "replicas")
        placement = " ".join(f"compute.{key}={getattr(config.compute, key)}" for key in keys)
        if folder is None:
            if steps := self._directory.manifest().progress:
                log.warning("The run reached step %d but has no checkpoint; starting again", steps)
            weights = [variable.numpy() for variable in acting_variables(self._agent)]
            envs = [EnvState() for _ in range(config.train.num_envs)]
            lagged = [weights] * (config.train.policy_lag + 1)
            state = LearnerState(envs, lagged, placement, not config.collects)
            state.updates_ahead = config.train.pretrain_updates
            state.acts_in_warmup = state.updates_ahead > 0
            state.evaluated_at = state.logged_at = state.position
            if config.init.run:  # so that its curve begins with the policy that it was given
                state.evaluated_at -= 1
            return state
        state = from_bytes((folder / _STATE_FILE).read_bytes(), LearnerState)
        self._buffer.load(folder)
        state.envs += [EnvState() for _ in range(len(state.envs), config.train.num_envs)]
        log.warning("Resuming at step %d", state.progress)
        if state.placement != placement:
            self.warn(
                f"The run went from {state.placement} to {placement}, so the result will differ "
                "from an unbroken run's."
            )
            state.placement = placement
        return state

    def _progress(self) -> dict[str, Any]:
        names = ("progress", "env_steps", "updates", "seconds", "eval_return")
        return {name: getattr(self.state, name) for name in names}

    def _publish_progress(self, **news: float | None) -> None:
        known = {name: value for name, value in news.items() if value is not None}
        with self._directory.changing() as manifest:
            for name, value in (self._progress() | known).items():
                setattr(manifest, name, value)
