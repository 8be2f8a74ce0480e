"""Munchausen DQN (Vieillard et al. 2020): the reward gains the action's own log-probability."""

import tensorflow as tf

from rlhydra.agents.dqn import Dqn
from rlhydra.config.types import Positive, UnitInterval


class MunchausenDqn(Dqn):
    def __init__(self, *arguments, alpha: UnitInterval, temperature: Positive, **keys):
        super().__init__(*arguments, **keys)
        self.alpha, self.temperature = alpha, temperature

    def soft_value(self, q):
        return self.temperature * tf.reduce_logsumexp(q / self.temperature, -1)

    def td_target(self, batch):
        q, next_q = map(self.target_critics[0].at, (batch.observation, batch.next_observation))
        log_policy = tf.gather(q, batch.action, batch_dims=1) - self.soft_value(q)
        reward = batch.reward + self.alpha * tf.clip_by_value(log_policy, -1, 0)
        return reward + self.gamma * batch.discount * self.soft_value(next_q)
