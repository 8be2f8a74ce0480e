"""What `Agent.update` works with: a batch, the step that learns from it, and logged numbers.

All of it does the same on one device and on every replica of a strategy.
"""

import contextvars
import functools
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import Transition

from rlhydra.backend.direct_call import DirectCall
from rlhydra.backend.tracing import may_be_nonzero, without_retracing
from rlhydra.errors import ConfigError
from rlhydra.networks.heads import History, learning
from rlhydra.networks.structure import trainable
from rlhydra.redaction import masked_text

_MAX_NAMES = 1024
# The loss whose gradient `Step` is applying.
DESCENDED: contextvars.ContextVar[tf.Tensor | None] = contextvars.ContextVar("loss", default=None)


class _MissingExtraError(ConfigError, KeyError):
    def __str__(self) -> str:
        return masked_text(self.args[0])  # a KeyError would quote it


class _Extras(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise _MissingExtraError(
            f"batch.extras has {list(self)}. For {name}, set env.extras=[{name}]."
        )


class Batch:
    """N steps to learn from. A batch of B sequences of T steps has N = B * T.

    - `observation`, `next_observation`: [N, ...], nested as the environment's. For a recurrent
      agent they are histories, which only a network's `at` can read.
    - `action`: [N, A] in [-1, 1], or [N] indices. A rollout has its samples before that clip.
    - `reward`, `discount`: [N]. The discount is 0 after a termination and lacks one factor of
      gamma, so a target is `reward + gamma * discount * next_value`, also for n-step returns.
    - `extras`: [N, ...] by name, such as a rollout's `advantage` or a dataset's `next_action`.

    Each may be set, and whatever reads the batch afterwards sees the new value.
    """

    # So that setting a misspelt name is an error.
    __slots__ = ("_given", "_next", "action", "discount", "extras", "observation", "reward")

    def __init__(self, experience: Transition) -> None:
        now, chosen, then = experience
        self.observation, self._next = now.observation, then.observation
        columns = chosen.action, then.reward, then.discount, dict(chosen.info)
        if then.reward.shape.rank == 2:
            self.observation = History(now.observation, chosen.state)
            columns = tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), columns)
        self.action, self.reward, self.discount, extras = columns
        self.extras: dict[str, Any] = _Extras(extras)
        self._given = experience, self.reward, self.discount

    @property
    def next_observation(self) -> Any:
        if not isinstance(now := self.observation, History):
            return self._next
        opening = tf.nest.map_structure(lambda leaf: leaf[:, 0], now.observations)
        return History(self._next, now.states, opening)

    @next_observation.setter
    def next_observation(self, value: Any) -> None:
        self._next = value.observations if isinstance(value, History) else value

    @property
    def experience(self) -> Transition:
        """The batch as it now is, as TF-Agents' `Transition`. Sequences are [B, T, ...] there."""
        (now, chosen, then), observation = self._given[0], self.observation
        columns = self.action, self.reward, self.discount, dict(self.extras) or ()
        if isinstance(observation, History):
            chosen = chosen._replace(state=observation.states)
            outer, observation = [-1, observation.steps], observation.observations
            columns = tf.nest.map_structure(
                lambda x: tf.reshape(x, [*outer, *x.shape[1:]]), columns
            )
        action, reward, discount, extras = columns
        return Transition(
            now._replace(observation=observation),
            chosen._replace(action=action, info=extras),
            then._replace(observation=self._next, reward=reward, discount=discount),
        )

    @property
    def has_other_returns(self) -> bool:
        """Whether an `update` has set `reward` or `discount`, as for a bonus."""
        _, reward, discount = self._given
        return self.reward is not reward or self.discount is not discount


class Step:
    """Carries out an update's changes. For a validation loss it only works out the losses.

    `weights` are those of the batch's steps, for padding and priorities; None if they are equal.
    """

    def __init__(
        self,
        learning: bool,
        counter: tf.Variable,
        weight_decay: float,
        weights: tf.Tensor | None = None,
    ) -> None:
        self.learning, self.weights = learning, weights
        self._counter = counter
        self._weight_decay = weight_decay

    def mean(self, losses: tf.Tensor) -> tf.Tensor:
        """One loss from each step's, [N], under the batch's weights, on any number of devices."""
        if losses.shape.rank != 1:
            raise ValueError(f"a loss must have one value for each step, not shape {losses.shape}")
        return _replicas_share(weighted_mean(losses, self.weights))

    def descend(self, optimizer: Any, networks: Sequence[Any], objective: Callable[[], Any]) -> Any:
        """One step of `optimizer` on the weights of `networks`, which are in training mode.

        `objective` returns a loss, or a tuple that begins with one. So does this, with a loss of
        [N] replaced by its `mean`. Weight decay and layers' own penalties count but are not in it.
        """

        def averaged() -> tuple[tf.Tensor, Any]:
            results = objective()
            loss, *more = results if isinstance(results, tuple | list) else [results]
            if loss.shape.rank:
                loss = self.mean(loss)
                results = (loss, *more) if isinstance(results, tuple | list) else loss
            return loss, results

        if not self.learning:
            return averaged()[1]
        variables = trainable(networks)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            with learning(networks):
                loss, results = averaged()
            penalties = [term for network in networks for term in getattr(network, "losses", ())]
            if may_be_nonzero(self._weight_decay):
                squares = total([tf.reduce_sum(tf.square(variable)) for variable in variables])
                penalties.append(self._weight_decay * squares)
            loss = total([loss, *(_replicas_share(tf.reduce_mean(term)) for term in penalties)])
        _apply(optimizer, loss, tape.gradient(loss, variables), variables)
        return results

    def steer_temperature(
        self, optimizer: Any, log_temperature: tf.Variable, excess: tf.Tensor
    ) -> tf.Tensor:
        """One step against each sample's entropy in `excess` of the target; returns the loss."""
        gradient = self.mean(excess)  # the loss is linear in log(temperature)
        loss = log_temperature * gradient
        if self.learning:
            _apply(optimizer, loss, [gradient], [log_temperature])
        return loss

    def every(self, period: int, action: Callable[..., None], *arguments: Any) -> None:
        """Runs `action(*arguments)` in every `period`th update. A Python `if` runs only once."""

        def merged(strategy: tf.distribute.Strategy, own_action: Any) -> None:
            # Replicas cannot meet inside a conditional, so they meet first and part again in it.
            def run() -> None:
                strategy.extended.call_for_each_replica(lambda call: call(), (own_action,))

            tf.cond(self._counter % period == 0, run, lambda: None)

        if self.learning and period == 1:
            action(*arguments)
        elif self.learning:
            own = functools.partial(contextvars.copy_context().run, action, *arguments)
            tf.distribute.get_replica_context().merge_call(merged, (own,))


def metric_name(name: str) -> str:
    if "/" in name:
        return name
    return f"loss/{name.removesuffix('_loss')}" if name.endswith("_loss") else f"agent/{name}"


class LoggedNumbers:
    """Sums and counts in one variable, which unlike a result can be written inside a condition."""

    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        with tf.init_scope(), tf.device("CPU"):
            self._sums = tf.Variable(tf.zeros((_MAX_NAMES, 2), tf.float64), trainable=False)

    def add(self, name: str, value: Any, weights: tf.Tensor | None) -> None:
        """A value for each step counts only where the step has a weight, so not for padding."""
        row = self.names.setdefault(metric_name(name), len(self.names))
        if row >= _MAX_NAMES:
            raise ValueError(f"an agent may log {_MAX_NAMES} names, and {name!r} is one more")
        value = tf.stop_gradient(tf.cast(value, tf.float64))
        if weights is not None and value.shape.rank:
            real = tf.reshape(weights > 0, [-1])
            if value.shape[:1].is_compatible_with(real.shape):
                # Not by boolean_mask, whose shape XLA could not know.
                by_step = tf.reduce_mean(value, list(range(1, value.shape.rank)))
                count = tf.reduce_sum(tf.cast(real, tf.float64))
                value = tf.reduce_sum(tf.where(real, by_step, 0)) / count
        self._sums.scatter_add(tf.IndexedSlices(tf.stack([tf.reduce_mean(value), 1])[None], [row]))

    def so_far(self) -> tf.Tensor:
        """The sums, for a graph. Only the names that have been traced are in it."""
        return tf.cast(self._sums[: len(self.names), 0], tf.float32)

    def take(self) -> dict[str, tuple[float, float]]:
        """Each name's sum and count since the last time."""
        return self._named(self._take([])[0]) if self.names else {}

    def peek(self) -> dict[str, tuple[float, float]]:
        return self._named(self._sums.numpy())

    @functools.cached_property
    def _take(self) -> DirectCall:
        """As eager operations, this would be a hundredth of a quick iteration."""

        def take() -> tf.Tensor:
            sums = self._sums.read_value()
            self._sums.assign(tf.zeros_like(sums), read_value=False)
            return sums

        return DirectCall(take, [])

    def _named(self, sums: np.ndarray) -> dict[str, tuple[float, float]]:
        rows = zip(self.names, sums[: len(self.names)].tolist(), strict=True)
        return {name: (total, count) for name, (total, count) in rows if count}


def loss_info(loss: tf.Tensor, **extra: tf.Tensor | None) -> LossInfo:
    """What `update` returns: the scalars in `extra` are logged, and `td_error` ranks replay."""
    return LossInfo(loss, namedtuple("Extra", extra)(**extra))


def step_counter() -> tf.Variable:
    """For a stock agent's `train_step_counter`. It counts once, however many devices there are."""
    first = tf.VariableAggregation.ONLY_FIRST_REPLICA
    return tf.Variable(0, dtype=tf.int64, trainable=False, aggregation=first)


def last_value() -> tf.Variable:
    """Holds a loss for the log between the updates that compute it."""
    return tf.Variable(0.0, trainable=False, aggregation=tf.VariableAggregation.MEAN)


def weighted_mean(values: tf.Tensor, weights: tf.Tensor | None) -> tf.Tensor:
    return tf.reduce_mean(values if weights is None else values * tf.reshape(weights, [-1]))


def total(terms: Sequence[tf.Tensor]) -> tf.Tensor:
    return sum(terms[1:], terms[0])


def _replicas_share(loss: tf.Tensor) -> tf.Tensor:
    """Of a mean loss, since optimisers add the replicas' gradients up."""
    replicas = tf.distribute.get_strategy().num_replicas_in_sync
    return loss if replicas == 1 else loss / replicas


def _apply(
    optimizer: Any, loss: tf.Tensor, gradients: Sequence[Any], variables: Sequence[tf.Variable]
) -> None:
    token = DESCENDED.set(loss)
    try:
        with without_retracing():
            optimizer.apply_gradients(zip(gradients, variables, strict=True))
    finally:
        DESCENDED.reset(token)


def lowest(values: Sequence[tf.Tensor]) -> tf.Tensor:
    return functools.reduce(tf.minimum, values)
