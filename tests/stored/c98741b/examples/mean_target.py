"""SAC whose critics learn from a blend of the target critics' lowest and mean value."""

import tensorflow as tf

from rlhydra.agents.sac import Sac
from rlhydra.config.types import UnitInterval


class MeanTargetSac(Sac):
    def __init__(self, *arguments, pessimism: UnitInterval, **keys):
        super().__init__(*arguments, **keys)
        self.pessimism = pessimism

    def td_target(self, batch):
        action, log_pi = self.actor.at(batch.next_observation).draw(self.generator)
        values = [critic.at(batch.next_observation, action) for critic in self.target_critics]
        mean, lowest = tf.reduce_mean(values, 0), tf.reduce_min(values, 0)
        self.log("disagreement", mean - lowest)
        next_value = mean - self.pessimism * (mean - lowest) - self.temperature * log_pi
        return self.reward_scale * batch.reward + self.gamma * batch.discount * next_value
