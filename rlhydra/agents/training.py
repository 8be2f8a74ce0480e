"""Parts of an update that work the same on one device and on every replica of a strategy."""

import contextvars
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from rlhydra.agents.schedules import is_always_one
from rlhydra.backend.tracing import without_retracing
from rlhydra.networks.targets import declare_target


def step_counter() -> tf.Variable:
    """For a stock agent's `train_step_counter`. It counts once, however many devices there are."""
    first = tf.VariableAggregation.ONLY_FIRST_REPLICA
    return tf.Variable(0, dtype=tf.int64, trainable=False, aggregation=first)


def last_value() -> tf.Variable:
    """Holds a loss for the log between the updates that compute it."""
    return tf.Variable(0.0, trainable=False, aggregation=tf.VariableAggregation.MEAN)


def adam(learning_rate: float, kind: type = tf.keras.optimizers.legacy.Adam, **options: Any) -> Any:
    """Keras' Adam, ready for a checkpoint. `options` are those of its constructor."""
    # The legacy Adam is one fused operation per variable; the newer one is slower.
    limits = {name: options.pop(name) for name in list(options) if "clip" in name}
    optimizer = kind(learning_rate, **options)
    for name, limit in limits.items():  # the constructor would read a scheduled one
        setattr(optimizer, name, limit)
    optimizer._create_all_weights([])  # if made while tracing, the update is traced twice
    return optimizer


def decay(
    optimizer: Any, initial_rate: float | None, progress: int, budget: int, cosine: bool = False
) -> None:
    """Lowers the learning rate to 0 at the budget, unless it is None or scheduled."""
    if initial_rate is not None and not tf.is_tensor(initial_rate):
        left = max(0, 1 - progress / budget)
        optimizer.learning_rate = initial_rate * (
            math.sin(left * math.pi / 2) ** 2 if cosine else left
        )


def weighted_mean(values: tf.Tensor, weights: tf.Tensor | None) -> tf.Tensor:
    return tf.reduce_mean(values if weights is None else values * flat(weights))


def batch_loss(losses: tf.Tensor, weights: tf.Tensor | None) -> tf.Tensor:
    """This replica's share of the mean loss, since optimisers add replicas' gradients up."""
    replicas = tf.distribute.get_strategy().num_replicas_in_sync
    mean = weighted_mean(losses, weights)
    return mean if replicas == 1 else mean / replicas


def flat(values: tf.Tensor) -> tf.Tensor:
    """One value for each step, whether the batch holds transitions or sequences."""
    return tf.reshape(values, [-1])


def trainable(modules: Sequence[Any]) -> list[tf.Variable]:
    """Each once, though networks may share some. A module may also be a single variable."""
    own = ([m] if isinstance(m, tf.Variable) else m.trainable_variables for m in modules)
    return list({id(variable): variable for some in own for variable in some}.values())


def descend(optimizer: Any, modules: Sequence[Any], loss_and_more: Callable[[], Any]) -> Any:
    """One step down the first value that `loss_and_more` returns; returns them all."""
    variables = trainable(modules)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(variables)
        results = loss_and_more()
    gradients = tape.gradient(results[0], variables)
    with without_retracing():
        optimizer.apply_gradients(zip(gradients, variables, strict=True))
    return results


def steer_temperature(
    optimizer: Any, log_temperature: tf.Variable, excess: tf.Tensor, weights: tf.Tensor | None
) -> tf.Tensor:
    """One step against each sample's entropy in `excess` of the target; returns the loss."""
    gradient = batch_loss(excess, weights)  # the loss is linear in log(temperature)
    loss = log_temperature * gradient
    with without_retracing():
        optimizer.apply_gradients([(gradient, log_temperature)])
    return loss


def every(period: int, counter: tf.Variable, action: Callable[..., None], *arguments: Any) -> None:
    """Runs `action(*arguments)` on each replica when `counter` is a multiple of `period`."""

    def merged(strategy: tf.distribute.Strategy, own_action: Any) -> None:
        # Replicas cannot meet inside a conditional, so they meet first and part again in it.
        def run() -> None:
            strategy.extended.call_for_each_replica(lambda call: call(), (own_action,))

        tf.cond(counter % period == 0, run, lambda: None)

    if period == 1:
        action(*arguments)
    else:
        own = functools.partial(contextvars.copy_context().run, action, *arguments)
        tf.distribute.get_replica_context().merge_call(merged, (own,))


def follow(targets: Sequence[Any], sources: Sequence[Any], tau: float) -> None:
    """Polyak averaging: moves each target network by the share `tau` towards its source."""
    for target, source in zip(targets, sources, strict=True):
        declare_target(target, source)

    def move(_: tf.distribute.Strategy) -> None:
        pairs = {  # each once, though networks may share an encoder
            id(old): (old, new)
            for target, source in zip(targets, sources, strict=True)
            for old, new in zip(target.variables, source.variables, strict=True)
        }
        for old, new in pairs.values():
            whole = is_always_one(tau) or not old.dtype.is_floating  # a layer may count its steps
            old.assign(new if whole else old + tau * (new - old), read_value=False)

    tf.distribute.get_replica_context().merge_call(move)


def twin_error(errors: Sequence[tf.Tensor]) -> tf.Tensor:
    """The mean size of the critics' errors, by which prioritized replay ranks a transition."""
    return total([tf.abs(error) for error in errors]) / len(errors)


def entropy_goal(setting: Any, action_spec: tf.TensorSpec) -> Any:
    """What `agent.target_entropy` stands for."""
    if isinstance(setting, str):
        return -action_spec.shape[0] / 2
    return -action_spec.shape[0] if setting is None else setting


def minimum(terms: Sequence[tf.Tensor]) -> tf.Tensor:
    return functools.reduce(tf.minimum, terms)


def total(terms: Sequence[tf.Tensor]) -> tf.Tensor:
    return sum(terms[1:], terms[0])


def sum_backwards(terms: tf.Tensor, carry: tf.Tensor) -> tf.Tensor:
    """Solves x[t] = terms[t] + carry[t] * x[t + 1], doubling the horizon in each pass."""

    def double(reach: tf.Tensor, sums: tf.Tensor, carry: tf.Tensor) -> tuple[tf.Tensor, ...]:
        later_sums, later_carry = (tf.pad(x[reach:], [[0, reach]]) for x in (sums, carry))
        sums, carry = sums + carry * later_sums, carry * later_carry
        return 2 * reach, tf.ensure_shape(sums, terms.shape), tf.ensure_shape(carry, terms.shape)

    return tf.while_loop(lambda reach, *_: reach < tf.size(terms), double, (1, terms, carry))[1]
