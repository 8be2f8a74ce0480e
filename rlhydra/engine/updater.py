"""Runs many updates in one graph call."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.agents.tf_agent import LossInfo

from rlhydra.buffers.base import Buffer
from rlhydra.errors import DivergedError

_LARGEST_PLAN_BYTES = 1 << 26


class Updater:
    def __init__(self, agent: TFAgent, buffer: Buffer) -> None:
        self._buffer = buffer
        spec = buffer.plan_spec
        entry_bytes = spec.shape.num_elements() * spec.dtype.size
        self._most_per_call = max(1, _LARGEST_PLAN_BYTES // entry_bytes)
        self._names: list[str] = []

        @tf.function(autograph=False)
        def update(entry: tf.Tensor) -> tf.Tensor:
            measures = _measures(agent.train(buffer.batch(entry)))
            self._names = list(measures)
            return tf.stack(list(measures.values()))

        # Tracing also creates the optimisers' variables, ready for a checkpoint to fill.
        one_update = update.get_concrete_function(spec)

        @tf.function(autograph=False)
        def update_many(plan: tf.Tensor) -> tf.Tensor:
            return tf.while_loop(
                lambda done, _: done < tf.shape(plan)[0],
                lambda done, sums: (done + 1, sums + one_update(plan[done])),
                (0, tf.zeros(len(self._names))),
            )[1]

        self._update_many = update_many.get_concrete_function(
            tf.TensorSpec([None, *spec.shape], spec.dtype)
        )

    def run(self, updates: int, rng: np.random.Generator) -> dict[str, float]:
        """Returns each of the agent's measures, summed over the updates."""
        sums = np.zeros(len(self._names))
        for done in range(0, updates, self._most_per_call):
            plan = self._buffer.plan(min(self._most_per_call, updates - done), rng)
            sums += self._update_many(tf.constant(plan)).numpy()
        measures = dict(zip(self._names, sums.tolist(), strict=True))
        if broken := [name for name, value in measures.items() if not math.isfinite(value)]:
            raise DivergedError(f"{', '.join(broken)} turned NaN or infinite")
        return measures


def _measures(info: LossInfo) -> dict[str, Any]:
    """The scalars of `info.extra`: `x_loss` as loss/x, any other as agent/name."""
    measures = {"loss/total": info.loss}
    for name, value in getattr(info.extra, "_asdict", dict)().items():
        if tf.is_tensor(value) and value.shape.rank == 0:
            is_loss = name.endswith("_loss")
            measures[f"loss/{name.removesuffix('_loss')}" if is_loss else f"agent/{name}"] = value
    return {name: tf.cast(value, tf.float32) for name, value in measures.items()}
