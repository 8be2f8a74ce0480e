"""Rainbow (Hessel et al. 2018): double DQN with parts that can each be switched off."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies import TFPolicy

from rlhydra.agents.dqn import Dqn
from rlhydra.agents.exploration import EpsilonGreedyPolicy, NoisyWeightsPolicy
from rlhydra.agents.updating import Batch, Step
from rlhydra.config.types import Finite, Fixed, Positive, Several
from rlhydra.errors import ConfigError
from rlhydra.networks.architecture import Architecture
from rlhydra.networks.heads import Head
from rlhydra.networks.noisy import NoisyDense, noise_on, redraw_noise
from rlhydra.networks.returns import ActionVectors, Atoms


class _Categorical(ActionVectors):
    """Its vectors are logits."""

    def __init__(self, plan: Architecture, support: Atoms, dueling: bool) -> None:
        super().__init__(plan, len(support.values), dueling)
        self._support = support

    def value(self, vectors: tf.Tensor) -> tf.Tensor:
        return self._support.mean(tf.nn.softmax(vectors))


class Rainbow(Dqn):
    """Override `td_target` or `critic_losses`. The buffer gives its n-step returns and priorities.

    With `categorical`, values are logits and targets are masses, each [N, atoms], and the loss is
    their cross-entropy. Without it they are DQN's.
    """

    def __init__(
        self,
        *arguments: Any,
        categorical: bool,
        atoms: Several,
        lowest_return: Fixed[Finite],
        highest_return: Fixed[Finite],
        dueling: bool,
        noisy: bool,
        noise_scale: Fixed[Positive],
        **keys: Any,
    ) -> None:
        if lowest_return >= highest_return:
            raise ConfigError("agent.lowest_return: must be below agent.highest_return")
        self.support = Atoms(atoms, lowest_return, highest_return) if categorical else None
        self._dueling = dueling
        self._dense = functools.partial(NoisyDense, scale=noise_scale) if noisy else None
        if noisy and tf.is_tensor(keys["epsilon_end"]):
            raise ConfigError("train.schedules.epsilon_end: has no effect with agent.noisy=true")
        if noisy:
            keys.update(epsilon_start=0.0, epsilon_end=0.0)
        super().__init__(*arguments, **keys)

    def make_critic(self, plan: Architecture) -> Head:
        """Like `ActionVectors`, it has logits for every action, or else a value."""
        plan = dataclasses.replace(plan, dense_layer=self._dense)
        if self.support:
            return _Categorical(plan, self.support, self._dueling)
        return ActionVectors(plan, None, self._dueling)

    def make_collect_policy(self, greedy: TFPolicy, epsilon: float) -> EpsilonGreedyPolicy:
        return super().make_collect_policy(NoisyWeightsPolicy(greedy), epsilon)

    def td_target(self, batch: Batch) -> tf.Tensor:
        if not self.support:
            return super().td_target(batch)
        best = tf.argmax(self.critics[0].at(batch.next_observation), -1)
        masses = tf.nn.softmax(self.target_critics[0].of(batch.next_observation, best))
        discount = self.gamma * batch.discount[:, None]
        returns = batch.reward[:, None] + discount * self.support.values
        self.log("clipped_mass", self.support.beyond(returns, masses))
        return self.support.project(returns, masses)

    def critic_losses(self, batch: Batch, q: Sequence[tf.Tensor], target: tf.Tensor) -> tf.Tensor:
        if not self.support:
            return super().critic_losses(batch, q, target)
        return -tf.reduce_sum(target * tf.nn.log_softmax(q[0]), -1)

    def update(self, batch: Batch, step: Step) -> LossInfo:
        for network in (*self.critics, *self.target_critics) if step.learning else ():
            redraw_noise(network, self.generator)
        with noise_on():
            return super().update(batch, step)
