"""Runs many updates in one graph call, on one device or on a strategy's replicas."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from rlhydra.agents.logged import LoggedNumbers, metric_name
from rlhydra.backend.products import WithFastProducts
from rlhydra.buffers.base import Buffer, Minibatch, batched
from rlhydra.errors import ConfigError, DivergedError


class Updater:
    def __init__(
        self,
        train: Callable[..., LossInfo],
        logged: LoggedNumbers,
        buffer: Buffer,
        strategy: tf.distribute.Strategy,
    ) -> None:
        self._logged = logged
        self._train = train
        self._buffer = buffer
        self._strategy = strategy
        self._names: list[str] = []
        # Tracing also creates the optimisers' variables, ready for a checkpoint to fill.
        self._update = _traced(self._one_update, buffer.specs.values())
        specs = batched(buffer.specs, None).values()
        self._update_many = WithFastProducts(_traced(self._many_updates, specs))

    def run(self, due: int, rng: np.random.Generator) -> tuple[int, dict[str, tuple[float, float]]]:
        """Returns how many updates it made, and the sum and count of each measure."""
        updates, sums = 0, np.zeros(len(self._names))
        for values in self._buffer.sample(due, rng):
            inputs = [
                tf.constant(np.asarray(values[name], spec.dtype.as_numpy_dtype))
                for name, spec in self._buffer.specs.items()
            ]
            try:
                measures, *errors = self._update_many(*inputs)
            except tf.errors.InvalidArgumentError as error:
                if "is inf or nan" not in error.message:  # the stock agents' own check
                    raise
                raise DivergedError("the loss turned NaN or infinite") from None
            updates += len(values["reward"])
            sums += measures.numpy()
            _require_finite(zip(self._names, sums, strict=True))
            if self._buffer.prioritized:
                self._buffer.reprioritize(errors[0].numpy())
        logged = self._logged.take()
        _require_finite((name, total) for name, (total, _) in logged.items())
        totals = zip(self._names, sums.tolist(), strict=True)
        return updates, {name: (total, updates) for name, total in totals if updates} | logged

    def _many_updates(self, *inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        count = tf.shape(inputs[0])[0]

        def step(done: tf.Tensor, sums: tf.Tensor, errors: tf.TensorArray) -> tuple[Any, ...]:
            measures, error = self._update(*(entries[done] for entries in inputs))
            return done + 1, sums + measures, errors if error is None else errors.write(done, error)

        start = (0, tf.zeros(len(self._names)), tf.TensorArray(tf.float32, count))
        _, sums, errors = tf.while_loop(lambda done, *_: done < count, step, start)
        return sums, errors.stack() if self._buffer.prioritized else None

    def _one_update(self, *entry: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        batch = self._buffer.batch(dict(zip(self._buffer.specs, entry, strict=True)))
        strategy = self._strategy
        parts = strategy.experimental_distribute_values_from_function(
            lambda replica: _part(
                batch, replica.replica_id_in_sync_group, replica.num_replicas_in_sync
            )
        )
        results = strategy.experimental_local_results(strategy.run(self._on_replica, (parts,)))
        measures, errors = zip(*results, strict=True)
        mean = measures[0] if len(measures) == 1 else tf.reduce_mean(measures, 0)
        return mean, tf.concat(errors, 0) if self._buffer.prioritized else None

    def _on_replica(self, batch: Minibatch) -> tuple[tf.Tensor, Any]:
        info = self._train(*batch)
        measures = _measures(info, self._strategy.num_replicas_in_sync)
        self._names = list(measures)
        if taken := measures.keys() & self._logged.names:
            raise ConfigError(f"the agent logs {min(taken)} itself; give log() another name")
        error = ()
        if self._buffer.prioritized:  # a sequence counts by its worst real step
            weights = batch.weights
            assert weights is not None
            if not hasattr(info.extra, "td_error"):
                raise ConfigError("buffer: the agent's update returns no td_error to prioritize by")
            by_step = tf.abs(tf.reshape(info.extra.td_error, weights.shape)) * tf.sign(weights)
            error = tf.reduce_max(tf.reshape(by_step, [weights.shape[0], -1]), 1)
        return tf.stack(list(measures.values())), error


class Updaters(NamedTuple):
    training: Updater
    pretraining: Updater | None
    validation: Updater | None


def _require_finite(sums: Iterable[tuple[str, float]]) -> None:
    if broken := [name for name, total in sums if not math.isfinite(total)]:
        raise DivergedError(f"{', '.join(broken)} turned NaN or infinite")


def _traced(function: Any, specs: Any) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _part(batch: Minibatch, replica: int, replicas: int) -> Minibatch:
    if replicas == 1:
        return batch
    reward = batch.experience.next_time_step.reward
    if (items := reward.shape[0]) is None:
        items = tf.shape(reward)[0]
    elif items % replicas:
        raise ConfigError(
            f"agent.batch_size: {items} items do not divide among {replicas} replicas"
        )
    start, stop = items * replica // replicas, items * (replica + 1) // replicas
    return tf.nest.map_structure(lambda x: None if x is None else x[start:stop], batch)


def _measures(info: LossInfo, replicas: int) -> dict[str, Any]:
    """The loss, and the scalars of `info.extra`."""
    measures = {"loss/total": info.loss}
    for name, value in getattr(info.extra, "_asdict", dict)().items():
        if tf.is_tensor(value) and value.shape.rank == 0:
            measures[metric_name(name)] = value
    # A replica's loss is its share of the whole, and measures are averaged over replicas.
    return {
        name: tf.cast(value, tf.float32) * (replicas if name.startswith("loss/") else 1)
        for name, value in measures.items()
    }
