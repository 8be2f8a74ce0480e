"""One iteration's experience, passed over in shuffled minibatches and then dropped."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import StepType, Transition

from rlhydra.buffers import samplers
from rlhydra.buffers.base import (
    NUMBER,
    Arrays,
    Buffer,
    BufferContext,
    Columns,
    batched,
    pieces,
    size_in_bytes,
)
from rlhydra.buffers.store import Store
from rlhydra.buffers.views import update_specs, view_for, with_weights
from rlhydra.config.types import PositiveInt
from rlhydra.envs.columns import extras_in
from rlhydra.envs.episodes import Segment
from rlhydra.errors import ConfigError, DivergedError
from rlhydra.system.arrays import all_finite


class RolloutBuffer(Buffer):
    """The agent's `preprocess_sequence` sees each rollout once, and its result is stored.

    That gets all steps in one row, environment after environment. A next step is LAST where an
    episode or an environment's part ends, and its discount is 0 only after a termination.
    """

    def __init__(self, context: BufferContext, *, epochs: PositiveInt) -> None:
        self._epochs, self._compile = epochs, context.compile
        self._batch_items = context.items(context.batch_size) if context.batch_size else None
        self._usual_items = context.items(context.block_steps)
        self._collected = collected = Columns(context, {"log_prob": NUMBER})
        self._step_specs = batched(collected.stepwise | collected.states, None)
        self._step_specs["ended"] = tf.TensorSpec([None], tf.bool)

        def changes(rollout: Transition) -> dict[str, tf.Tensor]:
            """Only those, since a rollout of images is slow to copy."""
            before, after = map(collected.values, (rollout, context.preprocess(rollout)))
            return {name: value for name, value in after.items() if value is not before.get(name)}

        self._preprocess = self._traced(changes)
        self._reward_of = context.reward_of and self._traced(context.reward_of)
        extras = extras_in(self._preprocess.structure)
        if unfit := [name for name, x in extras.items() if x.shape.rank == 0]:
            raise ConfigError(f"preprocess_sequence: {unfit[0]} must have a value for each step")
        specs = {
            name: tf.TensorSpec(x.shape[1:] if x.shape.rank else ()) for name, x in extras.items()
        }
        self.columns = Columns(context, {"log_prob": NUMBER} | specs)
        self._view = view_for(context, self.columns)
        self.specs = update_specs(self._view, self._batch_items, weighted=True)
        self._starts = np.empty(0, int)

    def __len__(self) -> int:
        return len(self._starts)

    def with_agents_rewards(self, segments: Sequence[Segment]) -> Sequence[Segment]:
        if not (self._reward_of and any(map(len, segments))):
            return segments
        [reward] = self._reward_of(self._inputs(self._joined(segments)))
        if not all_finite(reward):
            raise DivergedError("the agent's rewards(batch) turned NaN or infinite")
        parts = np.split(reward, np.cumsum([len(segment) for segment in segments[:-1]], dtype=int))
        return list(map(Segment.with_reward, segments, parts))

    def add(self, segments: Sequence[Segment]) -> None:
        if not any(map(len, segments)):  # a game's first move has no answer yet
            self._starts = np.empty(0, int)
            return
        steps, names = self._joined(segments), self._preprocess.structure
        steps |= tf.nest.pack_sequence_as(names, self._preprocess(self._inputs(steps)))
        self._store = Store(self.columns, len(steps["ended"]), streams=1)
        self._store.add(0, steps)
        self._starts, _ = self._view.cut(steps["ended"])

    def sample(self, updates: int, rng: np.random.Generator) -> Iterator[Arrays]:
        """The epochs decide how many updates there are."""
        items = self._batch_items or len(self)
        order = samplers.epochs(rng, len(self), self._epochs, items)
        for piece in pieces(len(order), items * size_in_bytes(self._view.specs)):
            yield self.read(order[piece])

    def updates_for(self, due: int) -> int:
        items = self._usual_items
        return self._epochs * math.ceil(items / (self._batch_items or items))

    def read(self, places: np.ndarray) -> Arrays:
        values = self._view.read(self._store, self._starts[np.maximum(places, 0)])
        return with_weights(values, present=places != samplers.ABSENT)

    def save(self, folder: Path) -> None:
        """A rollout has been learned from by the time of a checkpoint."""

    def load(self, folder: Path) -> None:
        """Nothing was saved."""

    def _traced(self, function: Callable[[Transition], Any]) -> Any:
        def on_columns(*columns: tf.Tensor) -> Any:
            values = dict(zip(self._step_specs, columns, strict=True))
            now, chosen, then = self._collected.transition(values)
            kind = tf.where(values["ended"], StepType.LAST, StepType.MID)
            return function(Transition(now, chosen, then._replace(step_type=kind)))

        return self._compile(on_columns, list(self._step_specs.values()))

    def _joined(self, segments: Sequence[Segment]) -> Arrays:
        parts = [segment.steps for segment in segments]
        whole = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        steps = self._collected.steps(Segment(whole))
        steps["ended"][np.cumsum([len(segment) for segment in segments]) - 1] = True
        return steps

    def _inputs(self, steps: Arrays) -> list[np.ndarray]:
        specs = self._step_specs.items()
        return [np.asarray(steps[name], spec.dtype.as_numpy_dtype) for name, spec in specs]
