"""Double DQN on TF-Agents' `DdqnAgent`, with exploration that can be seeded."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DdqnAgent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.exploration import EpsilonGreedyPolicy
from rlhydra.agents.training import adam, decay, every, follow, step_counter
from rlhydra.config.types import Layers, Positive, PositiveInt, Share, UnitInterval
from rlhydra.networks.heads import Architecture, Head


class DqnInfo(NamedTuple):
    critic_loss: tf.Tensor
    epsilon: tf.Tensor
    td_error: tf.Tensor


class Dqn(DdqnAgent):
    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        *,
        gamma: UnitInterval,
        learning_rate: Positive,
        learning_rate_decay: bool,
        hidden: Layers,
        tau: Share,
        target_period: PositiveInt,
        epsilon_start: UnitInterval,
        epsilon_end: UnitInterval,
        epsilon_steps: PositiveInt,
        gradient_clipping: Positive | None,
    ) -> None:
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden)
        super().__init__(
            time_step_spec,
            action_spec,
            q_network=Head(plan, plan.action_size),
            target_q_network=Head(plan, plan.action_size),
            optimizer=adam(learning_rate, global_clipnorm=gradient_clipping),
            gamma=gamma,
            target_update_tau=tau,
            target_update_period=target_period,
            train_step_counter=step_counter(),
        )
        self._collect_policy = EpsilonGreedyPolicy(self.policy, epsilon_start)
        self._epsilon_schedule = ((0, epsilon_steps), (epsilon_start, epsilon_end))
        self._decaying_rate = learning_rate if learning_rate_decay else None

    def end_iteration(self, env_steps: int, budget: int) -> None:
        decay(self._optimizer, self._decaying_rate, env_steps, budget)
        self._collect_policy.epsilon.assign(np.interp(env_steps, *self._epsilon_schedule))

    def _train(self, experience: Transition, weights: tf.Tensor | None) -> LossInfo:
        loss, stock = super()._train(experience, weights)
        epsilon = self._collect_policy.epsilon.read_value()
        return LossInfo(loss, DqnInfo(loss, epsilon, stock.td_error))

    def _get_target_updater(self, tau: float, period: int) -> Any:
        # The stock one cannot run under a distribution strategy.
        networks = [self._target_q_network], [self._q_network]
        return lambda: every(period, self.train_step_counter, lambda: follow(*networks, tau))
