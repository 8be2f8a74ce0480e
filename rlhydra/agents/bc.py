"""Behaviour cloning by maximum likelihood, with a floor under the entropy (Wu et al. 2019)."""

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep

from rlhydra.agents.base import Agent
from rlhydra.agents.exploration import StochasticPolicy
from rlhydra.agents.offline import Multiplier, inside_bounds
from rlhydra.agents.updating import Batch, Step, loss_info
from rlhydra.backend.optimizers import adam
from rlhydra.config.types import Layers, NonNegative, Positive
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import CategoricalActor, Head, NarrowActor
from rlhydra.seeding import draw_seed


class Bc(Agent):
    """Override `actor_losses`."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        networks: Networks = PLAIN,
        *,
        learning_rate: Positive,
        hidden: Layers,
        weight_decay: NonNegative,
    ) -> None:
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden)
        self._discrete = action_spec.dtype.is_integer
        self.actor = self.make_actor(networks.actor(plan, own_encoder=True))
        self.actor_optimizer = adam(learning_rate)
        self._entropy_weight = (
            Multiplier(0.0, None) if self._discrete else Multiplier(1.0, learning_rate)
        )
        self._weight_decay = weight_decay
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        policy = StochasticPolicy(time_step_spec, action_spec, self.actor)
        super().__init__(time_step_spec, action_spec, policy)

    def make_actor(self, plan: Architecture) -> Head:
        """Its `at` gives a distribution with `log_prob`, and `draw` for continuous actions."""
        return CategoricalActor(plan) if self._discrete else NarrowActor(plan)

    def actor_losses(self, batch: Batch, likelihood: tf.Tensor, log_pi: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given the log-densities of the logged action and of a sample."""
        return self._entropy_weight.value * log_pi - likelihood

    def update(self, batch: Batch, step: Step) -> LossInfo:
        def objective() -> tuple[tf.Tensor, ...]:
            policy = self.actor.at(batch.observation)
            if self._discrete:  # whose entropy needs no floor
                log_pi, likelihood = -policy.entropy(), policy.log_prob(batch.action)
            else:
                _, log_pi = policy.draw(self.generator)
                likelihood = policy.log_prob(inside_bounds(batch.action))
            return self.actor_losses(batch, likelihood, log_pi), log_pi, likelihood

        weight = self._entropy_weight.value.read_value()
        loss, log_pi, likelihood = step.descend(self.actor_optimizer, [self.actor], objective)
        self._entropy_weight.adapt(log_pi - self.action_spec.shape.num_elements(), step)
        measures = {"log_likelihood": tf.reduce_mean(likelihood), "entropy_weight": weight}
        return loss_info(loss, actor_loss=loss, **measures)
