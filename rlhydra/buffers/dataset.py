"""Uniform batches from a fixed dataset, which stays in the arrays that it was read into."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.buffers.base import Batch, Buffer, BufferContext, Plan, portions
from rlhydra.buffers.items import Items
from rlhydra.envs.actions import Continuous
from rlhydra.envs.episodes import Segment


class DatasetBuffer(Buffer):
    """The action's info has `next_action`, and `fresh` (observation, action) batches."""

    def __init__(self, context: BufferContext) -> None:
        assert context.table is not None and context.rows is not None and context.batch_size
        assert isinstance(context.spaces.action, Continuous)
        self._table, self._rows = context.table, context.rows
        self._spaces, self._actions = context.spaces, context.spaces.action
        self._batch_size = context.batch_size
        self._items = items = Items(context)
        self._specs = items.step_specs | {"next_action": items.step_specs["action"]}
        self._fresh = [f"fresh{index}_" for index in range(context.fresh_batches)]
        for prefix in self._fresh:
            self._specs |= {prefix + name: self._specs[name] for name in (*items.now, "action")}

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, segments: Sequence[Segment]) -> None:
        raise TypeError("a dataset is fixed")

    @property
    def entry_spec(self) -> tuple[tf.TensorSpec, ...]:
        return tuple(
            tf.TensorSpec([self._batch_size, *s.shape], s.dtype) for s in self._specs.values()
        )

    def plans(self, owed: int, rng: np.random.Generator) -> Iterator[Plan]:
        entry_bytes = sum(spec.shape.num_elements() * spec.dtype.size for spec in self.entry_spec)
        for updates in portions(owed, entry_bytes):
            shape = (1 + len(self._fresh), updates, self._batch_size)
            rows, *others = self._rows[rng.integers(len(self), size=shape)]
            table = self._table
            values = self._pairs("", rows) | dict(
                zip(self._items.next, table.next_observations(rows), strict=True)
            )
            values |= {"reward": table.reward[rows], "discount": ~table.terminated[rows]}
            values["next_action"] = self._actions.from_env(table.next_actions(rows))
            for prefix, more in zip(self._fresh, others, strict=True):
                values |= self._pairs(prefix, more)
            yield tuple(
                np.asarray(values[n], s.dtype.as_numpy_dtype) for n, s in self._specs.items()
            )

    def batch(self, *entry: tf.Tensor) -> Batch:
        values = dict(zip(self._specs, entry, strict=True))
        fresh = tuple(
            (
                self._spaces.nest([values[prefix + name] for name in self._items.now]),
                values[prefix + "action"],
            )
            for prefix in self._fresh
        )
        experience = self._items.transition(values)
        info = {"next_action": values["next_action"], "fresh": fresh}
        return Batch(
            experience._replace(action_step=experience.action_step._replace(info=info)), None
        )

    def observations(self) -> Iterator[Any]:
        """Every row's, in pieces."""
        leaves = list(zip(self._spaces.leaves, self._table.observation, strict=True))
        at = 0
        for count in portions(len(self), sum(4 * array[0].size for _, array in leaves)):
            rows, at = self._rows[at : at + count], at + count
            yield self._spaces.nest([array[rows].astype(leaf.dtype) for leaf, array in leaves])

    def save(self, folder: Path) -> None:
        """The dataset is read again, and run.json has its hash."""

    def load(self, folder: Path) -> None:
        """Nothing was saved."""

    def _pairs(self, prefix: str, rows: np.ndarray) -> dict[str, np.ndarray]:
        leaves = zip(self._items.now, self._table.observation, strict=True)
        action = self._actions.from_env(self._table.action[rows])
        return {prefix + name: leaf[rows] for name, leaf in leaves} | {prefix + "action": action}
