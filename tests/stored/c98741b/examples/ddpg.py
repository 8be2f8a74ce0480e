"""An agent from outside the package: TF-Agents' own DDPG."""

import numpy as np
import tensorflow as tf
from tf_agents.agents.ddpg.ddpg_agent import DdpgAgent
from tf_agents.trajectories import TimeStep

from rlhydra.agents.exploration import NoisyPolicy
from rlhydra.agents.training import adam, step_counter
from rlhydra.config.types import Layers, NonNegative, Positive, Share, UnitInterval
from rlhydra.networks.heads import Architecture, Critic, DeterministicActor


class Ddpg(DdpgAgent):
    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        *,
        gamma: UnitInterval,
        learning_rate: Positive,
        hidden: Layers,
        tau: Share,
        noise: NonNegative,
    ) -> None:
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden)
        super().__init__(
            time_step_spec,
            action_spec,
            actor_network=DeterministicActor(plan),
            critic_network=Critic(plan),
            actor_optimizer=adam(learning_rate),
            critic_optimizer=adam(learning_rate),
            gamma=gamma,
            target_update_tau=tau,
            train_step_counter=step_counter(),
        )
        # The stock exploration has no distribution, so it could not be given a seed.
        self._collect_policy = NoisyPolicy(self.policy, noise)
