"""`agent.normalize_observations` and `agent.normalize_rewards`, for every agent."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, SupportsFloat

import msgspec
import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Transition

from rlhydra.agents.base import Agent
from rlhydra.buffers.base import Buffer
from rlhydra.building.agent import with_normalizing_keys
from rlhydra.config.schema import Config
from rlhydra.envs.episodes import Segment
from rlhydra.networks.encoders import is_numbers
from rlhydra.networks.normalization import CLIP

_TINY_VARIANCE = 1e-8
STEPS_OF_A_DATASET = 1_000_000  # the weight of an offline run's statistics beside new steps


class Moments(msgspec.Struct):
    """Mean and variance of all rows so far, each [size]. float32 would stop at 16 million rows."""

    mean: np.ndarray
    variance: np.ndarray
    count: float = 0.0

    @classmethod
    def blank(cls, size: int) -> "Moments":
        return cls(np.zeros(size), np.ones(size))

    @classmethod
    def behind(cls, mean: np.ndarray, factor: np.ndarray, count: float) -> "Moments":
        """Those that a normaliser has adopted, as if they were of `count` rows."""
        variance = np.maximum(factor.astype(float) ** -2 - _TINY_VARIANCE, 0)
        return cls(mean.astype(float), variance, count)

    def update(self, rows: np.ndarray) -> None:
        mean, variance = rows.mean(0, float), rows.var(0, float)
        new, gap = len(rows) / (self.count + len(rows)), mean - self.mean
        self.variance = (1 - new) * self.variance + new * variance + new * (1 - new) * gap**2
        self.mean, self.count = self.mean + new * gap, self.count + len(rows)

    @property
    def factor(self) -> np.ndarray:
        """One over the standard deviation."""
        return 1 / np.sqrt(self.variance + _TINY_VARIANCE)


class Statistics(msgspec.Struct):
    """None stands for what a run does not normalise."""

    observations: Moments | None = None
    returns: Moments | None = None  # discounted, from each episode's start
    so_far: list[float] = []  # each environment's latest one
    largest_return: float = 0.0  # in size


def returns_so_far(
    reward: np.ndarray, first: np.ndarray, gamma: SupportsFloat, before: float = 0.0
) -> np.ndarray:
    """Each step's reward plus `gamma` times the value of the step before it in its episode."""
    discount = float(gamma)
    _, *returns = itertools.accumulate(
        zip(reward.tolist(), first.tolist(), strict=True),
        lambda so_far, step: step[0] + (0 if step[1] else discount * so_far),
        initial=before,
    )
    return np.array(returns)


def number_rows(spec: Any, leaves: Sequence[Any], join: Any = np.asarray) -> np.ndarray:
    """Those of an observation's leaves that are normalised, side by side: [N, size]."""
    pairs = zip(leaves, tf.nest.flatten(spec), strict=True)
    arrays = [join(leaf) for leaf, own in pairs if is_numbers(own)]
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


class Normalization:
    """Keeps `statistics` of everything collected, or of a dataset. Replay keeps the raw values.

    Observations are standardised inside the networks, so workers and exports do it too. Rewards
    are divided by the deviation of the discounted return as they leave the buffer.
    """

    def __init__(self, config: Config, agent: Agent, reward_scale: float = 1.0) -> None:
        self._spec = agent.time_step_spec.observation
        self._gamma = agent.run_schedules.arguments.get("gamma", 1.0)
        self._layer, self._bound = agent.run_networks.normalizer, agent.return_bound
        self._reward_factor = tf.Variable(1.0, trainable=False)
        agent.run_reward_factor = lambda: reward_scale * float(self._reward_factor)
        self.statistics = Statistics(
            Moments.blank(self._layer.size) if self._layer else None,
            Moments.blank(1) if with_normalizing_keys(config).agent.normalize_rewards else None,
        )

    def begin(self, buffer: Buffer) -> None:
        """Takes in what a buffer knows before the run."""
        if self.statistics.observations:
            for observation in buffer.observations():
                self._note_observations(tf.nest.flatten(observation))
            self.adopt()
        if self.statistics.returns:
            for reward, first in buffer.rewards():
                self._note_returns(returns_so_far(reward, first, self._gamma))

    def go_on_from(self, statistics: Statistics) -> None:
        self.statistics = statistics
        self._set_reward_factor()

    def observe(self, segments: Sequence[Segment]) -> None:
        """One from every stream, with the rewards that are learned from."""
        statistics = self.statistics
        if not any(map(len, segments)):
            return
        if statistics.observations:
            columns = zip(*(segment.observation for segment in segments), strict=True)
            self._note_observations(list(columns), join=np.concatenate)
        if statistics.returns:
            # A run may be resumed with more environments than it had.
            so_far = [*statistics.so_far, *[0.0] * len(segments)]
            gamma = float(self._gamma)
            returns = [
                returns_so_far(segment.reward, segment.first, gamma, before)
                for segment, before in zip(segments, so_far, strict=False)
            ]
            statistics.so_far = [
                float([old, *new[-1:]][-1]) for old, new in zip(so_far, returns, strict=False)
            ]
            self._note_returns(np.concatenate(returns))

    def adopt(self) -> None:
        """Call after the updates, so that a rollout's loss sees the inputs that its policy saw."""
        if self._layer and (moments := self.statistics.observations) and moments.count:
            self._layer.adopt(moments.mean, moments.factor)

    def scaling(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, whose first argument is a `Transition`, with its rewards scaled."""
        if not self.statistics.returns:
            return function

        def scaled(experience: Transition, *more: Any) -> Any:
            then = experience.next_time_step
            reward = tf.clip_by_value(then.reward * self._reward_factor, -CLIP, CLIP)
            return function(experience._replace(next_time_step=then._replace(reward=reward)), *more)

        return scaled

    def _note_observations(self, leaves: list[Any], join: Any = np.asarray) -> None:
        assert self.statistics.observations is not None
        self.statistics.observations.update(number_rows(self._spec, leaves, join))

    def _note_returns(self, returns: np.ndarray) -> None:
        statistics = self.statistics
        assert statistics.returns is not None
        statistics.returns.update(returns[:, None])
        statistics.largest_return = max(statistics.largest_return, float(np.abs(returns).max()))
        self._set_reward_factor()

    def _set_reward_factor(self) -> None:
        if returns := self.statistics.returns:
            factor, largest = returns.factor.item(), self.statistics.largest_return
            if self._bound and largest:
                factor = min(factor, self._bound / largest)
            self._reward_factor.assign(factor, read_value=False)
