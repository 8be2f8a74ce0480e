"""BRAC's estimates of how far a policy is from the data, one value for each state."""

from typing import Any

import tensorflow as tf

from rlhydra.agents.offline import inside_bounds
from rlhydra.agents.training import adam
from rlhydra.agents.updating import Step
from rlhydra.networks.distributions import SquashedNormal
from rlhydra.networks.heads import Critic

_SAMPLES = 4
_KERNEL_WIDTH = 20.0
_PENALTY_WEIGHT = 5.0


def primal_kl(policy: SquashedNormal, behaviour: SquashedNormal, generator: Any) -> tf.Tensor:
    actions, log_pi = policy.draw(generator, _SAMPLES)
    return tf.reduce_mean(log_pi - behaviour.log_prob(inside_bounds(actions)), 0)


def mmd(policy: SquashedNormal, behaviour: SquashedNormal, generator: Any) -> tf.Tensor:
    ours, theirs = (side.draw(generator, _SAMPLES)[0] for side in (policy, behaviour))

    def closeness(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        distances = tf.reduce_sum(tf.abs(x[:, None] - y[None]), -1)
        return tf.reduce_mean(tf.exp(-distances / _KERNEL_WIDTH), (0, 1))

    return closeness(ours, ours) + closeness(theirs, theirs) - 2 * closeness(ours, theirs)


class Discriminator(tf.Module):
    """The dual form: a network that learns to tell the policy's actions from logged ones."""

    def __init__(self, network: Critic, kl: bool, learning_rate: float) -> None:
        super().__init__()
        self.network = network
        self._kl = kl
        self._optimizer = adam(learning_rate)

    def divergence(self, observation: Any, sampled: tf.Tensor, logged: tf.Tensor) -> tf.Tensor:
        features = self.network.features_at(observation)
        ours, theirs = (self.network.value(features, action) for action in (sampled, logged))
        if self._kl:
            return 1 + tf.math.log(tf.nn.softplus(ours) + 1e-8) - tf.nn.softplus(theirs)
        return ours - theirs

    def fit(
        self, observation: Any, sampled: tf.Tensor, logged: tf.Tensor, generator: Any, step: Step
    ) -> tf.Tensor:
        between = sampled + generator.uniform([tf.shape(logged)[0], 1]) * (logged - sampled)

        def losses() -> tf.Tensor:
            features = self.network.features_at(observation)
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(between)
                score = self.network.value(features, between)
            slope = tf.sqrt(tf.reduce_sum(tf.square(tape.gradient(score, between)), -1) + 1e-8)
            penalty = _PENALTY_WEIGHT * tf.square(tf.nn.relu(slope - 1))
            return penalty - self.divergence(observation, sampled, logged)

        return step.descend(self._optimizer, [self.network], losses)
