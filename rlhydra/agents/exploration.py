"""Collecting policies. Workers sample their distributions with a stateless seed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep

from rlhydra.networks.distributions import DiagonalNormal
from rlhydra.networks.encoders import allowed_actions
from rlhydra.networks.heads import Head
from rlhydra.networks.noisy import noise_on


class StochasticPolicy(TFPolicy):
    """The actor's own distribution. Its state is the actor's memory, then each companion's.

    Companions are critics: stepping their memories too lets a stored sequence start from the
    state that each network really had there.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        actor: Head,
        companions: Sequence[Head] = (),
    ) -> None:
        recurrent = actor.state_spec != ()
        networks = [actor, *companions] if recurrent else []
        super().__init__(time_step_spec, action_spec, tuple(net.state_spec for net in networks))
        for slot, network in enumerate(networks):
            network.memory_slot = slot
        self._actor = actor
        self._companions = networks[1:]

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        observation = time_step.observation
        if not policy_state:
            return PolicyStep(self._actor(observation)[0])
        distribution, state = self._actor(observation, network_state=policy_state[0])
        others = zip(self._companions, policy_state[1:], strict=True)
        return PolicyStep(
            distribution, (state, *(n.features(observation, s)[1] for n, s in others))
        )


class NoisyPolicy(TFPolicy):
    """A deterministic policy plus Gaussian noise."""

    def __init__(self, policy: TFPolicy, std: float) -> None:
        super().__init__(policy.time_step_spec, policy.action_spec)
        self._policy = policy
        self._std = std

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        action = self._policy.distribution(time_step).action.mode()
        log_std = tf.math.log(tf.convert_to_tensor(self._std, dtype_hint=tf.float64))
        log_std = tf.fill(tf.shape(action), tf.cast(log_std, tf.float32))
        return PolicyStep(DiagonalNormal(action, log_std))


class NoisyWeightsPolicy(TFPolicy):
    """A policy whose `NoisyDense` layers apply their noise."""

    def __init__(self, policy: TFPolicy) -> None:
        super().__init__(policy.time_step_spec, policy.action_spec)
        self._policy = policy

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        with noise_on():
            return self._policy.distribution(time_step)


class EpsilonGreedyPolicy(TFPolicy):
    """A greedy policy that acts uniformly at random with the probability `epsilon`."""

    def __init__(self, policy: TFPolicy, epsilon: float) -> None:
        super().__init__(policy.time_step_spec, policy.action_spec)
        self._policy = policy
        self.epsilon = tf.Variable(epsilon, trainable=False)  # travels with the weights

    def anneal(self, start: float, end: float, progress: int, steps: float) -> None:
        """Sets `epsilon` on the line that reaches `end` after `steps`."""
        self.epsilon.assign(np.interp(progress, (0, steps), (float(start), float(end))))

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        count = int(self.action_spec.maximum) + 1
        best = tf.one_hot(self._policy.distribution(time_step).action.mode(), count)
        random = self.epsilon / count
        allowed = allowed_actions(self.time_step_spec.observation, time_step.observation)
        if allowed is not None:
            allowed = tf.cast(allowed, tf.float32)
            random = self.epsilon * allowed / tf.reduce_sum(allowed, -1, keepdims=True)
        chances = (1 - self.epsilon) * best + random
        return PolicyStep(tfp.distributions.Categorical(probs=chances))
