"""An intrinsic reward: the error of a model that predicts the next observation."""

import dataclasses

import tensorflow as tf

from rlhydra.agents.intrinsic import Intrinsic
from rlhydra.agents.training import adam
from rlhydra.networks.heads import Conditioned


class Surprise(Intrinsic):
    def __init__(self, plan, **keys):
        super().__init__(plan, **keys)
        [size], plan = plan.observation_spec.shape, dataclasses.replace(plan, hidden=[64])
        self.model, self.optimizer = Conditioned(plan, plan.action_size, size), adam(1e-3)

    def rewards(self, batch):
        change = batch.next_observation - batch.observation
        return tf.reduce_sum(tf.square(self.model.at(batch.observation, batch.action) - change), -1)

    def update(self, batch, step):
        return step.descend(self.optimizer, [self.model], lambda: self.rewards(batch))
