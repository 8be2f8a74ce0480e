"""SAC whose shared encoder also learns to predict a number from the environment's info."""

import tensorflow as tf

from rlhydra.agents.sac import Sac
from rlhydra.agents.training import adam
from rlhydra.networks.architecture import Architecture
from rlhydra.networks.heads import Value


class PredictingSac(Sac):
    def __init__(self, step_spec, action_spec, rng, networks, *, predicts: str, **keys):
        super().__init__(step_spec, action_spec, rng, networks, **keys)
        plan = Architecture(step_spec.observation, action_spec, rng, hidden=[64])
        self.predictor, self.predictor_optimizer = Value(networks.critic(plan)), adam(3e-4)
        self.predicts = predicts

    def update(self, batch, step):
        def errors():
            guess = self.predictor.at(batch.next_observation)
            return tf.square(guess - batch.extras[self.predicts])

        loss = step.descend(self.predictor_optimizer, [self.predictor], errors)
        self.log("prediction_loss", loss)
        return super().update(batch, step)
