"""Double DQN (van Hasselt et al. 2016)."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies import TFPolicy
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.q_policy import QPolicy
from tf_agents.trajectories import TimeStep
from tf_agents.utils.common import element_wise_huber_loss

from rlhydra.agents.base import CriticAgent
from rlhydra.agents.exploration import EpsilonGreedyPolicy
from rlhydra.agents.updating import Batch, Step, loss_info
from rlhydra.backend.optimizers import adam, decay
from rlhydra.config.types import Fixed, Layers, Positive, PositiveInt, Share, UnitInterval
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import ActionScores, Head
from rlhydra.networks.structure import follow


class Dqn(CriticAgent):
    """Override `td_target` or `critic_losses`. Its one critic values every action at once.

    target = r + gamma * Q_target(s', argmax_a Q(s', a)), under the Huber loss
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        networks: Networks = PLAIN,
        *,
        gamma: UnitInterval,
        learning_rate: Positive,
        learning_rate_decay: bool,
        hidden: Layers,
        tau: Share,
        target_period: PositiveInt,
        epsilon_start: Fixed[UnitInterval],
        epsilon_end: UnitInterval,
        epsilon_steps: PositiveInt,
        gradient_clipping: Positive | None,
    ) -> None:
        plan = networks.critic(Architecture(time_step_spec.observation, action_spec, rng, hidden))
        self._make_critics(plan, 1, adam(learning_rate, global_clipnorm=gradient_clipping))
        self._epsilon_steps, self._epsilons = epsilon_steps, (epsilon_start, epsilon_end)
        self._decaying_rate = learning_rate if learning_rate_decay else None
        self.gamma, self.tau, self._target_period = gamma, tau, target_period
        policy = GreedyPolicy(QPolicy(time_step_spec, action_spec, self.critics[0]))
        super().__init__(
            time_step_spec, action_spec, policy, self.make_collect_policy(policy, epsilon_start)
        )

    def make_critic(self, plan: Architecture) -> Head:
        """Like `ActionScores`, it values every action at once."""
        return ActionScores(plan)

    def make_collect_policy(self, greedy: TFPolicy, epsilon: float) -> EpsilonGreedyPolicy:
        """How it explores, given its greedy policy and the first chance of a random action."""
        return EpsilonGreedyPolicy(greedy, epsilon)

    def set_progress(self, progress: int, budget: int) -> None:
        decay(self.critic_optimizer, self._decaying_rate, progress, budget)
        self.collect_policy.anneal(*self._epsilons, progress, self._epsilon_steps)

    def td_target(self, batch: Batch) -> tf.Tensor:
        best = tf.argmax(self.critics[0].at(batch.next_observation), -1)
        next_q = tf.gather(self.target_critics[0].at(batch.next_observation), best, batch_dims=1)
        return batch.reward + self.gamma * batch.discount * next_q

    def q_values(self, batch: Batch) -> list[tf.Tensor]:
        return [self.critics[0].of(batch.observation, batch.action)]

    def critic_losses(self, batch: Batch, q: Sequence[tf.Tensor], target: tf.Tensor) -> tf.Tensor:
        return element_wise_huber_loss(target, q[0])

    def update(self, batch: Batch, step: Step) -> LossInfo:
        loss, td_error = self.fit_critics(batch, step)
        step.every(self._target_period, follow, self.target_critics, self.critics, self.tau)
        epsilon = self.collect_policy.epsilon.read_value()
        return loss_info(loss, critic_loss=loss, epsilon=epsilon, td_error=td_error)
