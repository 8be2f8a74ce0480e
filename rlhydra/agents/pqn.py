"""PQN (Gallici et al. 2024): Q-learning on rollouts, with LayerNorm and no target network."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.q_policy import QPolicy
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.base import CriticAgent
from rlhydra.agents.exploration import EpsilonGreedyPolicy
from rlhydra.agents.rollouts import RolloutAgent, sum_backwards
from rlhydra.agents.updating import Batch, Step, loss_info
from rlhydra.backend.optimizers import RAdam, adam, decay
from rlhydra.config.types import Fixed, Layers, Positive, Share, UnitInterval
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import ActionScores, Head


class Pqn(RolloutAgent, CriticAgent):
    """Override `rewards`, `td_target` or `critic_losses`. A batch's extras hold `return`, [N]."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        networks: Networks = PLAIN,
        *,
        gamma: UnitInterval,
        q_lambda: UnitInterval,
        learning_rate: Positive,
        learning_rate_decay: bool,
        hidden: Layers,
        epsilon_start: Fixed[UnitInterval],
        epsilon_end: UnitInterval,
        epsilon_share: Fixed[Share],
        gradient_clipping: Positive | None,
    ) -> None:
        spec = time_step_spec.observation
        plan = Architecture(
            spec, action_spec, rng, hidden, orthogonal=True, layer_norm=True, norm_in_encoder=True
        )
        self.critics = [self.make_critic(networks.critic(plan))]
        self.critic_optimizer = adam(
            learning_rate, RAdam, epsilon=1e-8, global_clipnorm=gradient_clipping
        )
        self.gamma, self.q_lambda = gamma, q_lambda
        self._decaying_rate = learning_rate if learning_rate_decay else None
        self._epsilons, self._epsilon_share = (epsilon_start, epsilon_end), epsilon_share
        policy = GreedyPolicy(QPolicy(time_step_spec, action_spec, self.critics[0]))
        super().__init__(
            time_step_spec, action_spec, policy, EpsilonGreedyPolicy(policy, epsilon_start)
        )

    def make_critic(self, plan: Architecture) -> Head:
        """Like `ActionScores`, it values every action at once."""
        return ActionScores(plan)

    def set_progress(self, progress: int, budget: int) -> None:
        decay(self.critic_optimizer, self._decaying_rate, progress, budget)
        self.collect_policy.anneal(*self._epsilons, progress, self._epsilon_share * budget)

    def estimates(self, rollout: Transition) -> dict[str, tf.Tensor]:
        batch = Batch(rollout)
        best = tf.reduce_max(self.critics[0].at(batch.next_observation), -1)
        trace = self.q_lambda * tf.cast(~rollout.next_time_step.is_last(), tf.float32)
        discount = self.gamma * batch.discount
        terms = batch.reward + discount * (1 - trace) * best
        returns = sum_backwards(terms, discount * trace)
        self._log_fit(self.critics[0].of(batch.observation, batch.action), returns)
        return {"return": returns}

    def q_values(self, batch: Batch) -> list[tf.Tensor]:
        return [self.critics[0].of(batch.observation, batch.action)]

    def critic_losses(self, batch: Batch, q: Sequence[tf.Tensor], target: tf.Tensor) -> tf.Tensor:
        return 0.5 * super().critic_losses(batch, q, target)

    def update(self, batch: Batch, step: Step) -> LossInfo:
        loss, td_error = self.fit_critics(batch, step)
        epsilon = self.collect_policy.epsilon.read_value()
        return loss_info(loss, critic_loss=loss, epsilon=epsilon, td_error=td_error)
