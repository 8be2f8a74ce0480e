"""What the offline agents share: one update that can also just be measured, and its parts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep, Transition

from rlhydra.agents.training import adam, batch_loss, descend, every, follow
from rlhydra.networks.heads import Architecture, Critic

_INSIDE_BOUNDS = 1 - 1e-3


class Step:
    """Carries out an update's changes. For a validation loss it only works out the losses."""

    def __init__(self, learning: bool, counter: tf.Variable, weight_decay: float) -> None:
        self.learning = learning
        self._counter = counter
        self._weight_decay = weight_decay

    def descend(self, optimizer: Any, networks: Sequence[Any], objective: Callable[[], Any]) -> Any:
        """Returns what `objective` does; its first value is the loss, before weight decay."""
        if not self.learning:
            return objective()

        def decayed() -> tuple[tf.Tensor, Any]:
            results = objective()
            if not self._weight_decay:
                return results[0], results
            weights = [v for network in networks for v in network.trainable_variables]
            squares = sum(tf.reduce_sum(tf.square(v)) for v in weights)
            return results[0] + self._weight_decay * batch_loss(squares, None), results

        return descend(optimizer, networks, decayed)[1]

    def every(self, period: int, action: Callable[..., None], *arguments: Any) -> None:
        if self.learning:
            every(period, self._counter, action, *arguments)


class Offline:
    """A mixin for `TFAgent`s, which write `_update` and draw noise from `_generator`."""

    _generator: Any = None
    _weight_decay: float
    train_step_counter: tf.Variable

    def _update(self, experience: Transition, step: Step) -> LossInfo:
        raise NotImplementedError

    def _train(self, experience: Transition, weights: None) -> LossInfo:
        self.train_step_counter.assign_add(1)
        return self._update(experience, Step(True, self.train_step_counter, self._weight_decay))

    def _loss(self, experience: Transition, weights: None, training: bool) -> LossInfo:
        step = Step(False, self.train_step_counter, 0)
        if self._generator is None:
            return self._update(experience, step)
        before = tf.identity(self._generator.state)  # validation must not change the training
        info = self._update(experience, step)
        self._generator.state.assign(before)
        return info


class Ensemble(tf.Module):
    """Critics, their targets, and their optimiser."""

    def __init__(
        self, plan: Architecture, size: int, learning_rate: float, pessimism: float, tau: float
    ) -> None:
        super().__init__()
        self.critics = [Critic(plan) for _ in range(size)]
        self.targets = [Critic(plan) for _ in range(size)]
        for critic, target in zip(self.critics, self.targets, strict=True):
            copy_weights(target, critic)
        self._optimizer = adam(learning_rate)
        self._pessimism, self._tau = pessimism, tau

    def mixed(self, networks: Sequence[Critic], observation: Any, action: tf.Tensor) -> tf.Tensor:
        """`action` may have an axis of samples in front."""
        values = tf.stack([value_of_samples(net, observation, action) for net in networks])
        lowest, share = tf.reduce_min(values, 0), self._pessimism
        return lowest if share == 1 else share * lowest + (1 - share) * tf.reduce_max(values, 0)

    def fit(self, experience: Transition, target: tf.Tensor, step: Step) -> tf.Tensor:
        pair = (experience.time_step.observation, experience.action_step.action)

        def objective() -> list[tf.Tensor]:
            return [batch_loss(sum(tf.square(net(pair)[0] - target) for net in self.critics), None)]

        return step.descend(self._optimizer, self.critics, objective)[0]

    def move_targets(self) -> None:
        follow(self.targets, self.critics, self._tau)


class Multiplier(tf.Module):
    """A weight in [0, most]. If it is learned, it grows while its constraint is violated."""

    def __init__(self, start: float, learning_rate: float | None, most: float = np.inf) -> None:
        super().__init__()
        self.value = tf.Variable(start, constraint=lambda value: tf.clip_by_value(value, 0, most))
        self._optimizer = adam(learning_rate) if learning_rate else None

    def adapt(self, violation: tf.Tensor, step: Step) -> None:
        if self._optimizer and step.learning:
            self._optimizer.apply_gradients([(-batch_loss(violation, None), self.value)])


class BestOfSamples(TFPolicy):
    """Acts by the proposal that a critic values most.

    The noise behind the proposals is drawn once, so that a saved policy is a plain function.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        proposer: Any,
        critic: Critic,
        noise: np.ndarray,
    ) -> None:
        super().__init__(time_step_spec, action_spec)
        self._proposer = proposer
        self._critic = critic
        self._noise = tf.Variable(noise[:, None], dtype=tf.float32, trainable=False)

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        proposals = self._proposer.propose(time_step.observation, self._noise)
        best = tf.argmax(value_of_samples(self._critic, time_step.observation, proposals), 0)
        action = tf.gather(tf.transpose(proposals, [1, 0, 2]), best, batch_dims=1)
        return PolicyStep(tfp.distributions.Deterministic(action))


def value_of_samples(critic: Critic, observation: Any, action: tf.Tensor) -> tf.Tensor:
    return critic.given(critic.features(observation)[0], action)


def inside_bounds(action: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(action, -_INSIDE_BOUNDS, _INSIDE_BOUNDS)


def copy_weights(target: Any, source: Any) -> None:
    for network in (source, target):
        network.create_variables()
    target.set_weights(source.get_weights())
