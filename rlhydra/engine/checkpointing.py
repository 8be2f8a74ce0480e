"""Everything that a learner writes into its run directory, and reads back to resume."""

import logging
import time
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rlhydra.config.schema import Config
from rlhydra.datasets.rewards import RewardMap
from rlhydra.engine.model import Model, RunningMeans
from rlhydra.envs.episodes import EnvState
from rlhydra.redaction import masked_text
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.data_changes import DataTracker
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.input_record import Code, Source
from rlhydra.runs.metrics import MetricsFile, Row, read_rows
from rlhydra.runs.observed import Observed
from rlhydra.system.arrays import from_bytes, to_bytes

_STATE_FILE = "learner.msgpack"
AGENT_PREFIX = "agent"
_OBSERVED_EVERY_SECONDS = 10.0
log = logging.getLogger(__name__)


class LearnerState(msgspec.Struct):
    envs: list[EnvState]
    weights: list[list[np.ndarray]]  # of the last policy_lag + 1 iterations, oldest first
    placement: str  # the compute settings that a result depends on
    offline: bool
    iteration: int = 0
    pretraining_updates: int = 0  # the agent's own, which have been made
    updates_ahead: int = 0  # of train.pretrain_updates, which are still to be made
    acts_in_warmup: bool = False  # instead of drawing actions at random
    env_steps: int = 0
    updates: int = 0
    seconds: float = 0.0
    evaluated_at: int = 0  # as a position
    logged_at: int = 0
    eval_return: float | None = None
    best_return: float | None = None
    best_excess: float = 0.0  # of that evaluation's cost, over agent.cost_limit
    evaluations_on_target: int = 0  # in a row
    means: RunningMeans = msgspec.field(default_factory=RunningMeans, name="tally")
    metrics_bytes: int = 0  # how much of metrics.jsonl this state accounts for
    budget: int | None = None  # the one that the agent's progress was last set for
    unwritten_row: dict[str, int | float] | None = None  # callbacks have seen it
    stop_reason: str | None = None  # a callback's
    callbacks: dict[str, dict[Any, Any]] = {}  # each one's own state
    observed: Observed = msgspec.field(default_factory=Observed)

    @property
    def progress(self) -> int:
        """In the budget's unit."""
        return self.updates if self.offline else self.env_steps

    @property
    def position(self) -> int:
        """The progress, which train.pretrain_updates count up to from below 0."""
        return self.progress - self.updates_ahead


class RunWriter:
    """Making one restores the model and `state` from the newest checkpoint."""

    def __init__(
        self,
        config: Config,
        directory: RunDirectory,
        model: Model,
        rewards: RewardMap,
        code: Code,
        data: DataTracker,
    ) -> None:
        self.rewards, self._directory, self._model = rewards, directory, model
        self._data, self._observed_due = data, 0.0
        self._resumed_from = Checkpoints(directory.checkpoints).take_up()
        self.state = self._restore(config, self._resumed_from)
        self._metrics = MetricsFile(directory.metrics_file, self.state.metrics_bytes)
        self._publish_progress()
        with directory.changing() as manifest:
            manifest.reward_scale = rewards.scale
            changes = manifest.record_start(self.state.progress, model.kernels, model.device, code)
        for change in changes:
            self.warn(change)

    @property
    def resumed(self) -> bool:
        return self._resumed_from is not None

    def warn(self, text: str) -> None:
        """Says once what weakens the result, and keeps it in run.json for reports."""
        if (text := masked_text(text)) not in self._directory.manifest().warnings:
            log.warning("Warning: %s", text)
            with self._directory.changing() as manifest:
                manifest.warnings.append(text)

    def check_data(self) -> None:
        """Raises if a file that has been opened since the last call is not what it was."""
        for text in self._data.check(has_steps=bool(self.state.progress or self.state.updates)):
            self.warn(text)

    def rows(self) -> list[Row]:
        return read_rows(self._directory.metrics_file)

    def write_row(self, row: Row) -> None:
        self._directory.lock.require_kept()
        self._metrics.write(row)
        self._data.save()
        if time.monotonic() > self._observed_due:
            self._write_observed()
        speed = row.get(f"speed/{'updates' if self.state.offline else 'env_steps'}_per_second")
        self._publish_progress(train_return=row.get("train/return"), speed=speed)

    def save_policy(self, name: str) -> None:
        state = self.state
        evaluated = state.evaluated_at == state.position
        facts = self._progress() | {"eval_return": state.eval_return if evaluated else None}
        self._model.save_policy(
            self._directory.for_writing().policy / name, facts, state.weights[-1]
        )

    def save_checkpoint(self) -> None:
        self._data.save()
        self.state.metrics_bytes = self._metrics.sync()
        checkpoints = Checkpoints(self._directory.for_writing().checkpoints)
        with checkpoints.writing() as folder:
            (folder / _STATE_FILE).write_bytes(to_bytes(self.state))
            self._model.save(folder)
            self._directory.lock.require_kept()
        self._model.saved_in(checkpoints.folders()[-1])
        self._write_observed()
        self._publish_progress()
        self.save_policy("latest")

    def note_source(self, source: Source) -> None:
        with self._directory.changing() as manifest:
            manifest.inputs.source = source

    def close(self) -> None:
        self._metrics.close()

    def _restore(self, config: Config, folder: Path | None) -> LearnerState:
        keys = ("workers", "strategy", "replicas")
        placement = " ".join(f"compute.{key}={getattr(config.compute, key)}" for key in keys)
        if folder is None:
            if steps := self._directory.manifest().progress:
                log.warning("The run reached step %d but has no checkpoint; starting again", steps)
            envs = [EnvState() for _ in range(config.train.num_envs)]
            lagged = [self._model.weights()] * (config.train.policy_lag + 1)
            state = LearnerState(envs, lagged, placement, not config.collects)
            state.updates_ahead = config.train.pretrain_updates
            state.acts_in_warmup = state.updates_ahead > 0
            state.evaluated_at = state.logged_at = state.position
            if config.init.run:  # so that its curve begins with the policy that it was given
                state.evaluated_at -= 1
            return state
        state = from_bytes((folder / _STATE_FILE).read_bytes(), LearnerState)
        self._model.restore(folder)
        state.envs += [EnvState() for _ in range(len(state.envs), config.train.num_envs)]
        log.warning("Resuming at step %d", state.progress)
        if state.placement != placement:
            self.warn(
                f"The run went from {state.placement} to {placement}, so the result will differ "
                "from an unbroken run's."
            )
            state.placement = placement
        return state

    def _write_observed(self) -> None:
        self.state.observed.write(self._directory.for_writing().observed_file)
        self._observed_due = time.monotonic() + _OBSERVED_EVERY_SECONDS

    def _progress(self) -> dict[str, Any]:
        names = ("progress", "env_steps", "updates", "seconds", "eval_return")
        return {name: getattr(self.state, name) for name in names}

    def _publish_progress(self, **news: float | None) -> None:
        known = {name: value for name, value in news.items() if value is not None}
        with self._directory.changing() as manifest:
            for name, value in (self._progress() | known).items():
                setattr(manifest, name, value)
