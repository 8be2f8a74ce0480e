"""One iteration's experience, passed over in shuffled minibatches and then dropped."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import StepType

from rlhydra.backend.direct_call import DirectCall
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
from rlhydra.envs.episodes import Segment
from rlhydra.system.arrays import from_bytes, to_bytes

_FILE = "returns_so_far.msgpack"


class RolloutBuffer(Buffer):
    """The agent's `preprocess_sequence` sees each rollout once, and its result is stored.

    That gets all steps in one row, environment after environment. A next step is LAST where an
    episode or an environment's part ends, and its discount is 0 only after a termination.
    """

    def __init__(self, context: BufferContext, *, epochs: PositiveInt) -> None:
        self._epochs = epochs
        self._gamma = context.gamma
        self._batch_items = context.items(context.batch_size) if context.batch_size else None
        self._usual_items = context.items(context.block_steps)
        self._returns_so_far = [0.0] * context.num_envs  # discounted, for scaling rewards
        self._collected = collected = Columns(
            context, {"log_prob": NUMBER, "return_so_far": NUMBER}
        )

        self._step_specs = batched(collected.stepwise | collected.states, None)

        def preprocess(ends: tf.Tensor, *steps: tf.Tensor) -> dict[str, tf.Tensor]:
            rollout = collected.transition(dict(zip(self._step_specs, steps, strict=True)))
            kind = tf.where(ends, StepType.LAST, StepType.MID)
            then = rollout.next_time_step._replace(step_type=kind)
            result = context.preprocess(rollout._replace(next_time_step=then))
            if isinstance(result, dict):  # the extras alone, to which the collected ones are added
                return rollout.action_step.info | result
            return result.action_step.info

        specs = [tf.TensorSpec([None], tf.bool), *self._step_specs.values()]
        self.preprocess = DirectCall(preprocess, specs)
        extras = self.preprocess.traced.structured_outputs.items()
        self.columns = Columns(
            context, {n: tf.TensorSpec(x.shape[1:] if x.shape.rank else ()) for n, x in extras}
        )
        self._view = view_for(context, self.columns)
        self.specs = update_specs(self._view, self._batch_items, weighted=True)
        self._starts = np.empty(0, int)

    def __len__(self) -> int:
        return len(self._starts)

    def add(self, segments: Sequence[Segment]) -> None:
        parts = [self._steps(env, segment) for env, segment in enumerate(segments)]
        steps = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        steps["ended"][np.cumsum([len(segment) for segment in segments]) - 1] = True
        specs, names = self._step_specs.items(), self.preprocess.traced.structured_outputs
        arrays = [np.asarray(steps[name], spec.dtype.as_numpy_dtype) for name, spec in specs]
        results = tf.nest.pack_sequence_as(names, self.preprocess([steps["ended"], *arrays]))
        self._store = Store(self.columns, len(steps["ended"]), streams=1)
        self._store.add(0, steps | results)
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
        (folder / _FILE).write_bytes(to_bytes(self._returns_so_far))

    def load(self, folder: Path) -> None:
        saved = from_bytes((folder / _FILE).read_bytes(), list[float])
        self._returns_so_far[: len(saved)] = saved

    def _steps(self, env: int, segment: Segment) -> Arrays:
        before = self._returns_so_far[env]
        returns = returns_so_far(segment.reward, segment.first, self._gamma, before)
        self._returns_so_far[env] = float(returns[-1])
        return self._collected.steps(segment) | {"return_so_far": returns}


def returns_so_far(
    reward: np.ndarray, first: np.ndarray, gamma: Any, before: float = 0.0
) -> np.ndarray:
    """Each step's reward plus `gamma` times the value of the step before it in its episode."""
    gamma = float(gamma)
    _, *returns = itertools.accumulate(
        zip(reward.tolist(), first.tolist(), strict=True),
        lambda so_far, step: step[0] + (0 if step[1] else gamma * so_far),
        initial=before,
    )
    return np.array(returns)
