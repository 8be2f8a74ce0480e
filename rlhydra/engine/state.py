"""The learner's own part of a checkpoint."""

from typing import Any

import msgspec
import numpy as np

from rlhydra.envs.episodes import EnvState


class RunningMeans(msgspec.Struct):
    """Ratios that build up between two rows of metrics: means, speeds and shares alike."""

    sums: dict[str, tuple[float, float]] = {}

    def add(self, name: str, amount: float, per: float = 1.0) -> None:
        total, base = self.sums.get(name, (0.0, 0.0))
        self.sums[name] = (total + amount, base + per)

    def take(self) -> dict[str, float]:
        ratios = {name: total / base for name, (total, base) in sorted(self.sums.items()) if base}
        self.sums = {}
        return ratios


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
    evaluations_on_target: int = 0  # in a row
    means: RunningMeans = msgspec.field(default_factory=RunningMeans, name="tally")
    metrics_bytes: int = 0  # how much of metrics.jsonl this state accounts for
    budget: int | None = None  # the one that the agent's progress was last set for
    unwritten_row: dict[str, int | float] | None = None  # callbacks have seen it
    stop_reason: str | None = None  # a callback's
    callbacks: dict[str, dict[Any, Any]] = {}  # each one's own state

    @property
    def progress(self) -> int:
        """In the budget's unit."""
        return self.updates if self.offline else self.env_steps

    @property
    def position(self) -> int:
        """The progress, which train.pretrain_updates count up to from below 0."""
        return self.progress - self.updates_ahead
