"""TD3 whose actor is also drawn towards the actions in its replay."""

import tensorflow as tf

from rlhydra.agents.td3 import Td3
from rlhydra.config.types import NonNegative


class CloningTd3(Td3):
    def __init__(self, *arguments, cloning_weight: NonNegative, **keys):
        super().__init__(*arguments, **keys)
        self.cloning_weight = cloning_weight

    def actor_losses(self, batch, action):
        cloning = tf.reduce_mean(tf.square(action - batch.action), -1)
        self.log("cloning_loss", cloning)
        return super().actor_losses(batch, action) + self.cloning_weight * cloning
