"""Runs many updates in one graph call, on one device or on a strategy's replicas."""

import contextlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, wait
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from rlhydra.agents.updating import LoggedNumbers, metric_name
from rlhydra.backend.direct_call import DirectCall, trace
from rlhydra.backend.eager import noting_births
from rlhydra.backend.tracing import operations_in
from rlhydra.backend.xla import LoopCarriedWeights, tracing_for_xla
from rlhydra.buffers.base import Arrays, Buffer, Minibatch, batched
from rlhydra.engine.gradients import GradientWatch
from rlhydra.engine.model import RunningMeans, Sums
from rlhydra.errors import ConfigError, DivergedError
from rlhydra.system.arrays import all_finite

_TURNED = "turned NaN or infinite"


class _Outcome(NamedTuple):
    """Of one call. It ends early, after the first update in which a number is not finite."""

    updates: int
    sound: bool
    measures: np.ndarray  # summed
    gradients: np.ndarray  # as `GradientWatch` has read them
    errors: np.ndarray | None = None  # each item's, if the buffer ranks by them


class UpdateLoop:
    """Its updates run as plain Python, unless it has been traced."""

    def __init__(
        self,
        train: Callable[..., LossInfo],
        logged: LoggedNumbers,
        gradients: GradientWatch,
        buffer: Buffer,
        strategy: tf.distribute.Strategy,
    ) -> None:
        self._logged, self._gradients = logged, gradients
        self._train = train
        self.buffer = buffer
        self._strategy = strategy
        self._xla_updates: int | None = None
        self._is_traced = False
        self._names: list[str] = []
        self._compiling: list[Future[None]] = []
        with tf.device("CPU"):  # for a call that one of TF-Agents' own checks ends without a result
            self._begun = tf.Variable(0, trainable=False, dtype=tf.int64)

    def trace(self, xla_updates: int | None, bfloat16: bool) -> None:
        """With `xla_updates`, XLA compiles the loop, once, for calls of up to that many updates."""
        self._xla_updates, self._is_traced = xla_updates, True
        # Tracing also creates the optimisers' variables, ready for a checkpoint to fill.
        with tracing_for_xla() if xla_updates else contextlib.nullcontext():
            self.update = trace(self._one_update, self.buffer.specs.values())
        self._has_checks = "CheckNumerics" in operations_in(self.update) and not xla_updates
        specs = [tf.TensorSpec((), tf.int32), *batched(self.buffer.specs, xla_updates).values()]
        self._update_many = DirectCall(self._many_updates, specs, bool(xla_updates), bfloat16)

    def compile(self) -> None:
        """A call of no updates, in which TensorFlow optimises the graph or XLA compiles it."""
        specs = batched(self.buffer.specs, self._xla_updates).values()
        arrays = [np.zeros([size or 0 for size in s.shape], s.dtype.as_numpy_dtype) for s in specs]
        self._update_many([_count(0), *arrays])

    def compile_in(self, background: Executor) -> None:
        """While the first steps are collected. The first update waits, and repeats any error."""
        if self._is_traced and not self._xla_updates:  # XLA has compiled, to see that it can
            self._compiling = [background.submit(self.compile)]

    def run(
        self, due: int, rng: np.random.Generator, compiled: float = math.inf
    ) -> tuple[int, Sums]:
        """Returns how many updates it made, and the sum and count of each measure.

        Those after the first `compiled` are plain Python. A `DivergedError` has the number of its
        update among these.
        """
        updates, means = 0, RunningMeans()
        compiled = compiled if self._is_traced else 0
        for values in self.buffer.sample(due, rng):
            count, at, errors = len(values["reward"]), 0, []
            while at < count:
                size = int(min(self._xla_updates or count, count - at, compiled - updates))
                if size > 0:
                    outcome = self._call(values, at, size)
                    self._require_sound(outcome, values, at, updates)
                else:
                    outcome = self._call_eagerly(values, at, updates)
                made = outcome.updates
                for name, total in zip(self._names, outcome.measures.tolist(), strict=True):
                    means.add(name, total, made)
                for name, sums in self._gradients.norms(outcome.gradients).items():
                    means.add(name, *sums)
                errors += [] if outcome.errors is None else [outcome.errors[:made]]
                at, updates = at + made, updates + made
            if self.buffer.prioritized:
                self.buffer.reprioritize(np.concatenate(errors))
        logged = self._logged.take()
        if broken := _not_finite(logged):  # outside any update
            raise DivergedError(f"{', '.join(broken)} {_TURNED}")
        return updates, means.sums | logged

    def _call(self, values: Arrays, at: int, count: int) -> _Outcome:
        wait(self._compiling)
        inputs = [_count(count)]
        for name, spec in self.buffer.specs.items():
            array = np.asarray(values[name][at : at + count], spec.dtype.as_numpy_dtype)
            if unused := (self._xla_updates or count) - count:
                array = np.concatenate([array, np.zeros((unused, *array.shape[1:]), array.dtype)])
            inputs.append(array)
        try:
            done, sound, *results = self._update_many(inputs)
        except tf.errors.InvalidArgumentError as error:
            return self._ended_by_a_check(error, int(self._begun))
        return _Outcome(int(done), bool(sound), *results)

    def _call_eagerly(self, values: Arrays, at: int, before: int) -> _Outcome:
        specs = self.buffer.specs.items()
        entry = [tf.constant(np.asarray(values[n][at], s.dtype.as_numpy_dtype)) for n, s in specs]
        self._gradients.clear()
        births: list[str] = []  # noting them is slow, so only a run that was traced until here does
        with noting_births(births) if self._is_traced else contextlib.nullcontext():
            try:
                measures, error = self._one_update(*entry)
            except (DivergedError, tf.errors.InvalidArgumentError) as stop:
                self._require_sound(self._ended_by_a_check(stop, 1), values, at, before, births)
                raise
        sound = all_finite(measures.numpy()) and not _not_finite(self._logged.peek())
        errors = None if error is None else error.numpy()[None]
        outcome = _Outcome(1, sound, measures.numpy(), np.array(self._gradients.read()), errors)
        self._require_sound(outcome, values, at, before, births)
        return outcome

    def _ended_by_a_check(self, error: Exception, updates: int) -> _Outcome:
        is_stocks = "is inf or nan" in str(error)
        if not (is_stocks or isinstance(error, DivergedError)):
            raise error
        read = np.array([] if is_stocks else self._gradients.read())
        return _Outcome(updates, False, np.zeros(0), read)

    def _require_sound(
        self, outcome: _Outcome, values: Arrays, at: int, before: int, births: Sequence[str] = ()
    ) -> None:
        """Of a call that began with `values[at]`, after `before` other updates."""
        if not outcome.sound:
            batch = {name: values[name][at + outcome.updates - 1] for name in self.buffer.specs}
            made = f" It arose in {'; and in '.join(births)}" if births else ""
            error = DivergedError(f"{self._cause(outcome, batch)}.{made}")
            error.update = before + outcome.updates
            raise error

    def _cause(self, outcome: _Outcome, batch: Arrays) -> str:
        floats = (name for name, x in batch.items() if x.dtype.kind == "f")
        if columns := [name for name in floats if not np.isfinite(batch[name]).all()]:
            return f"the batch's {', '.join(columns)} {_TURNED}"
        measures = zip(self._names, outcome.measures.tolist(), strict=False)
        broken = [name for name, total in measures if not math.isfinite(total)]
        losses = [name for name in broken if name.startswith("loss/") and name != "loss/total"]
        match self._gradients.first_fault(outcome.gradients):
            case (name, True) if f"loss/{name}" not in losses:
                return f"the gradient of {name} {_TURNED}, though its loss was finite"
            case (name, _) if name != "all" or not losses:
                logged = f" (loss/{name})" * (f"loss/{name}" in self._names)
                return f"the loss of {name}{logged} {_TURNED}"
        names = losses or broken or _not_finite(self._logged.peek()) or ["the loss"]
        return f"{', '.join(names)} {_TURNED}"

    def _many_updates(self, count: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
        carried = LoopCarriedWeights(self.update.captured_inputs if self._xla_updates else ())

        def step(
            done: tf.Tensor, sound: tf.Tensor, sums: tf.Tensor, errors: Any, weights: Any
        ) -> tuple[Any, ...]:
            if self._has_checks:
                self._begun.assign(tf.cast(done + 1, tf.int64), read_value=False)
            carried.write(weights)
            measures, error = self.update(*(entries[done] for entries in inputs))
            errors = errors if error is None else errors.write(done, error)
            logged = [self._logged.so_far()] if self._logged.names else []
            numbers = tf.concat([measures, *self._gradients.read(), *logged], 0)
            sound = tf.math.is_finite(tf.reduce_sum(numbers))
            return done + 1, sound, sums + measures, errors, carried.read()

        errors = ()
        if (error := self.update.structured_outputs[1]) is not None:
            size = self._xla_updates or count
            errors = tf.TensorArray(tf.float32, size, element_shape=error.shape)
        self._gradients.clear()
        start = (0, True, tf.zeros(len(self._names)), errors, carried.read())
        done, sound, sums, errors, _ = tf.while_loop(
            lambda done, sound, *_: sound & (done < count), step, start
        )
        read = tf.convert_to_tensor(self._gradients.read(), tf.float32)
        return [done, sound, sums, read, *([] if error is None else [errors.stack()])]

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


def _not_finite(sums: Sums) -> list[str]:
    return [name for name, (total, _) in sums.items() if not math.isfinite(total)]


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
