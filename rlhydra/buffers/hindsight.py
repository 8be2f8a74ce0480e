"""Hindsight replay (Andrychowicz et al. 2017), with goals from the future of a step's episode."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rlhydra.buffers import samplers
from rlhydra.buffers.base import Arrays, BufferContext, size_in_bytes
from rlhydra.buffers.store import Store
from rlhydra.buffers.uniform import UniformBuffer
from rlhydra.config.types import PositiveInt, UnitInterval
from rlhydra.envs.episodes import Segment
from rlhydra.envs.goals import GoalSteps, goal_leaves
from rlhydra.envs.portable.inspection import goal_outcomes


class FutureSteps:
    """Finds the later steps of a step's episode. It follows from the store, so it is not saved."""

    def __init__(self, store: Store, streams: int) -> None:
        self._store, self._indexed = store, 0
        self._counts = [0] * streams  # a step's position counts the steps of its stream
        self._numbers = np.zeros((streams, store.capacity), np.int64)  # by position
        self._positions, self._ends = np.zeros((2, store.capacity), np.int64)  # by place
        self._open = [np.empty(0, np.int64)] * streams  # the steps of each unfinished episode

    def catch_up(self) -> None:
        store, size = self._store, self._store.capacity
        new = np.arange(max(self._indexed, store.held.start), store.held.stop)
        streams, self._indexed = store.read("stream", new), store.held.stop
        for stream in np.unique(streams).tolist():
            own, earlier = new[streams == stream], self._open[stream]
            positions = self._counts[stream] + np.arange(len(own))
            self._counts[stream] += len(own)
            self._numbers[stream, positions % size], self._positions[own % size] = own, positions
            numbers = np.concatenate([earlier[earlier >= store.held.start], own])
            episodes = store.read("episode", numbers)
            lasts = numbers[np.searchsorted(episodes, episodes, side="right") - 1]
            self._ends[numbers % size] = self._positions[lasts % size]
            self._open[stream] = numbers[episodes == episodes[-1]]

    def draw(self, rng: np.random.Generator, numbers: np.ndarray) -> np.ndarray:
        """Uniformly from each step itself to its episode's last one so far."""
        size = self._store.capacity
        positions = self._positions[numbers % size]
        later = positions + rng.integers(self._ends[numbers % size] - positions, endpoint=True)
        return self._numbers[self._store.read("stream", numbers), later % size]


class HindsightBuffer(UniformBuffer):
    def __init__(
        self, context: BufferContext, *, capacity: PositiveInt, relabel_share: UnitInterval
    ) -> None:
        super().__init__(context, capacity=capacity, n_step=1)
        assert context.open_env is not None
        achieved, desired = self._leaves = goal_leaves(context.spaces)
        self._achieved = self.columns.next[achieved]
        self._desired = self.columns.now[desired], self.columns.next[desired]
        self._relabelled = round(relabel_share * self._batch_items)
        self._futures = FutureSteps(self.store, context.num_envs)
        self._env = context.open_env()

    def add(self, segments: Sequence[Segment]) -> None:
        steps = map(np.concatenate, zip(*map(self._goal_steps, segments), strict=True))
        self._context.check_goals(self._env, GoalSteps(*steps))
        super().add(segments)
        self._futures.catch_up()

    def sample(self, updates: int, rng: np.random.Generator) -> Iterator[Arrays]:
        size = size_in_bytes(self.specs)
        for places in samplers.uniform(rng, len(self), updates, self._batch_items, size):
            values = self.read(places)
            if self._relabelled:
                self._relabel(values, self.numbers(places[:, : self._relabelled]), rng)
            yield values

    def load(self, folder: Path) -> None:
        super().load(folder)
        self._futures = FutureSteps(self.store, self._context.num_envs)
        self._futures.catch_up()

    def close(self) -> None:
        self._env.close()

    def _goal_steps(self, segment: Segment) -> GoalSteps:
        now, then, (achieved, desired) = segment.observation, segment.next_observation, self._leaves
        paid = self._context.rewards.undo(segment.reward)
        return GoalSteps(
            now[achieved], now[desired], then[achieved], then[desired], paid, segment.terminated
        )

    def _relabel(self, values: Arrays, numbers: np.ndarray, rng: np.random.Generator) -> None:
        """The first items of each update, which are as random as the rest."""
        rows = np.s_[:, : self._relabelled]
        goals = self.store.read(self._achieved, self._futures.draw(rng, numbers))
        for name in self._desired:
            values[name][rows] = goals
        flat = (
            x.reshape(numbers.size, *x.shape[2:]) for x in (values[self._achieved][rows], goals)
        )
        reward, terminated = self._env.call(goal_outcomes, *flat)
        values["reward"][rows] = self._context.rewards.apply(np.reshape(reward, numbers.shape))
        # A real termination stays. It was a failure, or else its only future goal is reached too.
        values["discount"][rows] *= ~terminated.reshape(numbers.shape)
