"""Uniform batches from a fixed dataset, which stays in the arrays that it was read into."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.buffers import samplers
from rlhydra.buffers.base import (
    Arrays,
    Buffer,
    BufferContext,
    Columns,
    Minibatch,
    batched,
    pieces,
    size_in_bytes,
    with_extras,
)
from rlhydra.datasets.table import DatasetError
from rlhydra.envs.columns import as_extras
from rlhydra.envs.episodes import Segment
from rlhydra.envs.specs import action_spec


class DatasetBuffer(Buffer):
    """The action's info has `next_action`, and `fresh` (observation, action) batches."""

    def __init__(self, context: BufferContext) -> None:
        assert context.table is not None and context.rows is not None and context.batch_size
        self._table, self._rows, self._spaces = context.table, context.rows, context.spaces
        self._batch_size, self._rewards = context.batch_size, context.rewards
        self._gamma = context.gamma
        if context.needs_next_action:  # after a termination, none is needed
            self._rows = self._rows[(~self._table.last | self._table.terminated)[self._rows]]
            if not len(self._rows):
                raise DatasetError(self._table.path, "none of its transitions has a next action")
        self.columns = Columns(context, {"next_action": action_spec(context.spaces)})
        specs = dict(self.columns.stepwise)
        self._fresh = [f"fresh{index}_" for index in range(context.fresh_batches)]
        for prefix in self._fresh:
            specs |= {prefix + name: specs[name] for name in (*self.columns.now, "action")}
        self.specs = batched(specs, self._batch_size)

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, segments: Sequence[Segment]) -> None:
        raise TypeError("a dataset is fixed")

    def sample(self, updates: int, rng: np.random.Generator) -> Iterator[Arrays]:
        table, size = self._table, size_in_bytes(self.specs)
        for places in samplers.uniform(rng, len(self), updates, self._batch_size, size):
            rows = self._rows[places]
            following = self._spaces.action.from_env(table.next_actions(rows))
            values = as_extras({"next_action": following})
            for prefix in self._fresh:
                values |= self._pairs(prefix, self._rows[rng.integers(len(self), size=rows.shape)])
            yield values | self.transitions(places)

    def transitions(self, places: np.ndarray, n_step: int = 1) -> Arrays:
        """As `NStep` reads them. A sum stops where the episode does, or the rows that are used."""
        table, rows, gamma = self._table, self._rows[places], float(self._gamma)
        last, further = rows, np.zeros_like(rows)
        reward = self._rewards.apply(table.reward[rows])
        for offset in range(1, n_step):
            goes_on = self._goes_on[last]
            last, further = last + goes_on, further + goes_on
            reward = reward + goes_on * gamma**offset * self._rewards.apply(table.reward[last])
        values = dict(zip(self.columns.next, table.next_observations(last), strict=True))
        values |= {"reward": reward, "discount": gamma**further * ~table.terminated[last]}
        values |= as_extras({name: column[rows] for name, column in table.extras.items()})
        return values | self._pairs("", rows)

    def batch(self, values: Mapping[str, tf.Tensor]) -> Minibatch:
        fresh = tuple(
            (self._spaces.nest([values[p + n] for n in self.columns.now]), values[p + "action"])
            for p in self._fresh
        )
        experience = self.columns.transition(values)
        return Minibatch(with_extras(experience, {"fresh": fresh} if fresh else {}), None)

    def observations(self) -> Iterator[Any]:
        """Every row's, in pieces."""
        leaves = list(zip(self._spaces.leaves, self._table.observation, strict=True))
        for piece in pieces(len(self), sum(4 * array[0].size for _, array in leaves)):
            rows = self._rows[piece]
            yield self._spaces.nest([array[rows].astype(leaf.dtype) for leaf, array in leaves])

    def rewards(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rows = np.sort(self._rows)
        first = np.diff(self._table.episodes()[rows], prepend=-1) != 0
        yield self._rewards.apply(self._table.reward[rows]), first

    def save(self, folder: Path) -> None:
        """The dataset is read again, and run.json has its hash."""

    def load(self, folder: Path) -> None:
        """Nothing was saved."""

    def _pairs(self, prefix: str, rows: np.ndarray) -> Arrays:
        leaves = zip(self.columns.now, self._table.observation, strict=True)
        action = self._spaces.action.from_env(self._table.action[rows])
        return {prefix + name: leaf[rows] for name, leaf in leaves} | {prefix + "action": action}

    @functools.cached_property
    def _goes_on(self) -> np.ndarray:
        used = np.zeros(len(self._table.last) + 1, bool)
        used[self._rows] = True
        return ~self._table.last & ~self._table.terminated & used[1:]
