"""Runs many updates in one graph call, on one device or on a strategy's replicas."""

import contextlib
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, wait
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from rlhydra.agents.updating import LoggedNumbers, metric_name
from rlhydra.backend.direct_call import DirectCall, trace
from rlhydra.backend.xla import LoopCarriedWeights, tracing_for_xla
from rlhydra.buffers.base import Arrays, Buffer, Minibatch, batched
from rlhydra.errors import ConfigError, DivergedError


class UpdateLoop:
    """With `xla_updates`, XLA compiles the loop, once, for calls of up to that many updates."""

    def __init__(
        self,
        train: Callable[..., LossInfo],
        logged: LoggedNumbers,
        buffer: Buffer,
        strategy: tf.distribute.Strategy,
        xla_updates: int | None = None,
        bfloat16: bool = False,
    ) -> None:
        self._logged = logged
        self._train = train
        self.buffer = buffer
        self._strategy = strategy
        self._xla_updates = xla_updates
        self._names: list[str] = []
        self._compiling: list[Future[None]] = []
        # Tracing also creates the optimisers' variables, ready for a checkpoint to fill.
        with tracing_for_xla() if xla_updates else contextlib.nullcontext():
            self.update = trace(self._one_update, buffer.specs.values())
        specs = [tf.TensorSpec((), tf.int32), *batched(buffer.specs, xla_updates).values()]
        self._update_many = DirectCall(self._many_updates, specs, bool(xla_updates), bfloat16)

    def compile(self) -> None:
        """A call of no updates, in which TensorFlow optimises the graph or XLA compiles it."""
        specs = batched(self.buffer.specs, self._xla_updates).values()
        arrays = [np.zeros([size or 0 for size in s.shape], s.dtype.as_numpy_dtype) for s in specs]
        self._update_many([_count(0), *arrays])

    def compile_in(self, background: Executor) -> None:
        """While the first steps are collected. The first update waits, and repeats any error."""
        if not self._xla_updates:  # which has been compiled, to see that it can be
            self._compiling = [background.submit(self.compile)]

    def run(self, due: int, rng: np.random.Generator) -> tuple[int, dict[str, tuple[float, float]]]:
        """Returns how many updates it made, and the sum and count of each measure."""
        updates, sums = 0, np.zeros(len(self._names))
        for values in self.buffer.sample(due, rng):
            count, errors = len(values["reward"]), []
            for at in range(0, count, most := self._xla_updates or count):
                measures, *error = self._call(values, at, made := min(most, count - at))
                sums += measures
                _require_finite(zip(self._names, sums, strict=True))
                errors += [part[:made] for part in error]
            updates += count
            if self.buffer.prioritized:
                self.buffer.reprioritize(np.concatenate(errors))
        logged = self._logged.take()
        _require_finite((name, total) for name, (total, _) in logged.items())
        totals = zip(self._names, sums.tolist(), strict=True)
        return updates, {name: (total, updates) for name, total in totals if updates} | logged

    def _call(self, values: Arrays, at: int, count: int) -> list[np.ndarray]:
        wait(self._compiling)
        inputs = [_count(count)]
        for name, spec in self.buffer.specs.items():
            array = np.asarray(values[name][at : at + count], spec.dtype.as_numpy_dtype)
            if unused := (self._xla_updates or count) - count:
                array = np.concatenate([array, np.zeros((unused, *array.shape[1:]), array.dtype)])
            inputs.append(array)
        try:
            return self._update_many(inputs)
        except tf.errors.InvalidArgumentError as error:
            if "is inf or nan" not in error.message:  # the stock agents' own check
                raise
            raise DivergedError("the loss turned NaN or infinite") from None

    def _many_updates(self, count: tf.Tensor, *inputs: tf.Tensor) -> tuple[tf.Tensor, Any]:
        carried = LoopCarriedWeights(self.update.captured_inputs if self._xla_updates else ())

        def step(done: tf.Tensor, sums: tf.Tensor, errors: Any, weights: Any) -> tuple[Any, ...]:
            carried.write(weights)
            measures, error = self.update(*(entries[done] for entries in inputs))
            errors = errors if error is None else errors.write(done, error)
            return done + 1, sums + measures, errors, carried.read()

        errors = ()
        if (error := self.update.structured_outputs[1]) is not None:
            size = self._xla_updates or count
            errors = tf.TensorArray(tf.float32, size, element_shape=error.shape)
        start = (0, tf.zeros(len(self._names)), errors, carried.read())
        _, sums, errors, _ = tf.while_loop(lambda done, *_: done < count, step, start)
        return sums, None if error is None else errors.stack()

    def _one_update(self, *entry: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        batch = self.buffer.batch(dict(zip(self.buffer.specs, entry, strict=True)))
        strategy = self._strategy
        parts = strategy.experimental_distribute_values_from_function(
            lambda replica: _part(
                batch, replica.replica_id_in_sync_group, replica.num_replicas_in_sync
            )
        )
        results = strategy.experimental_local_results(strategy.run(self._on_replica, (parts,)))
        measures, errors = zip(*results, strict=True)
        mean = measures[0] if len(measures) == 1 else tf.reduce_mean(measures, 0)
        return mean, tf.concat(errors, 0) if self.buffer.prioritized else None

    def _on_replica(self, batch: Minibatch) -> tuple[tf.Tensor, Any]:
        info = self._train(*batch)
        measures = _measures(info, self._strategy.num_replicas_in_sync)
        self._names = list(measures)
        if taken := measures.keys() & self._logged.names:
            raise ConfigError(f"the agent logs {min(taken)} itself; give log() another name")
        error = ()
        if self.buffer.prioritized:  # a sequence counts by its worst real step
            weights = batch.weights
            assert weights is not None
            if not hasattr(info.extra, "td_error"):
                raise ConfigError("buffer: the agent's update returns no td_error to prioritize by")
            by_step = tf.abs(tf.reshape(info.extra.td_error, weights.shape)) * tf.sign(weights)
            error = tf.reduce_max(tf.reshape(by_step, [weights.shape[0], -1]), 1)
        return tf.stack(list(measures.values())), error


def _count(updates: int) -> np.ndarray:
    return np.array(updates, np.int32)


def _require_finite(sums: Iterable[tuple[str, float]]) -> None:
    if broken := [name for name, total in sums if not math.isfinite(total)]:
        raise DivergedError(f"{', '.join(broken)} turned NaN or infinite")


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
