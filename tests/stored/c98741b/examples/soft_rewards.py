import tensorflow as tf

from rlhydra.agents.sac import Sac


class SoftRewards(Sac):
    def __init__(self, *arguments, limit: float, **keys):
        super().__init__(*arguments, **keys)
        self.limit = limit

    def td_target(self, batch):
        softened = self.limit * tf.tanh(batch.reward / self.limit)
        return super().td_target(batch) + self.reward_scale * (softened - batch.reward)
