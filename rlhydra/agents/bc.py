"""Behaviour cloning by maximum likelihood, with a floor under the entropy (Wu et al. 2019)."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.exploration import StochasticPolicy
from rlhydra.agents.offline import Multiplier, Offline, Step, inside_bounds
from rlhydra.agents.training import adam, batch_loss, step_counter
from rlhydra.config.types import Layers, NonNegative, Positive
from rlhydra.networks.heads import Architecture, NarrowActor
from rlhydra.seeding import draw_seed


class BcInfo(NamedTuple):
    actor_loss: tf.Tensor
    log_likelihood: tf.Tensor
    entropy_weight: tf.Tensor


class Bc(Offline, TFAgent):
    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        *,
        learning_rate: Positive,
        hidden: Layers,
        weight_decay: NonNegative,
    ) -> None:
        tf.Module.__init__(self)
        self.actor = NarrowActor(Architecture(time_step_spec.observation, action_spec, rng, hidden))
        self.actor.create_variables()
        self._optimizer = adam(learning_rate)
        self._entropy_weight = Multiplier(1.0, learning_rate)
        self._weight_decay = weight_decay
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        policy = StochasticPolicy(time_step_spec, action_spec, self.actor)
        super().__init__(
            time_step_spec, action_spec, policy, policy, 2, train_step_counter=step_counter()
        )

    def _update(self, experience: Transition, step: Step) -> LossInfo:
        weight = self._entropy_weight.value.read_value()

        def objective() -> tuple[tf.Tensor, ...]:
            policy = self.actor(experience.time_step.observation)[0]
            _, log_pi = policy.draw(self._generator)
            likelihood = policy.log_prob(inside_bounds(experience.action_step.action))
            return batch_loss(weight * log_pi - likelihood, None), log_pi, likelihood

        loss, log_pi, likelihood = step.descend(self._optimizer, [self.actor], objective)
        self._entropy_weight.adapt(log_pi - self.action_spec.shape[0], step)
        return LossInfo(loss, BcInfo(loss, tf.reduce_mean(likelihood), weight))
