"""What an agent's `update` is handed: a batch, and the step that learns from it."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.trajectories import Transition

from rlhydra.agents.schedules import may_be_nonzero
from rlhydra.agents.training import batch_loss, descend, every, steer_temperature, total, trainable
from rlhydra.networks.heads import History, learning


class _Extras(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise KeyError(f"batch.extras has {list(self)}. For {name}, set env.extras=[{name}].")


class Batch:
    """N steps to learn from. A batch of B sequences of T steps has N = B * T.

    - `observation`, `next_observation`: [N, ...], nested as the environment's. For a recurrent
      agent they are histories, which only a network's `at` can read.
    - `action`: [N, A] in [-1, 1], or [N] indices.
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
        return batch_loss(losses, self.weights)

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

        def penalised() -> tuple[tf.Tensor, Any]:
            with learning(networks):
                loss, results = averaged()
            penalties = [term for network in networks for term in getattr(network, "losses", ())]
            if may_be_nonzero(self._weight_decay):
                squares = total([tf.reduce_sum(tf.square(v)) for v in trainable(networks)])
                penalties.append(self._weight_decay * squares)
            return total([loss, *(batch_loss(term, None) for term in penalties)]), results

        return descend(optimizer, networks, penalised)[1] if self.learning else averaged()[1]

    def steer_temperature(
        self, optimizer: Any, log_temperature: tf.Variable, excess: tf.Tensor
    ) -> tf.Tensor:
        """One step against each sample's entropy in `excess` of the target; returns the loss."""
        if not self.learning:
            return log_temperature * self.mean(excess)
        return steer_temperature(optimizer, log_temperature, excess, self.weights)

    def every(self, period: int, action: Callable[..., None], *arguments: Any) -> None:
        """Runs `action(*arguments)` in every `period`th update. A Python `if` runs only once."""
        if self.learning:
            every(period, self._counter, action, *arguments)
