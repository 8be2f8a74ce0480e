"""A new agent from the base class: DDPG (Lillicrap et al. 2016)."""

import tensorflow as tf
from tf_agents.policies.actor_policy import ActorPolicy

import rlhydra
from rlhydra.agents.exploration import NoisyPolicy
from rlhydra.agents.training import adam, follow
from rlhydra.networks.architecture import Architecture
from rlhydra.networks.heads import Critic, DeterministicActor


class Ddpg(rlhydra.Agent):
    def __init__(
        self, step_spec, action_spec, rng, networks, *, gamma, learning_rate, hidden, tau, noise
    ):
        plan = Architecture(step_spec.observation, action_spec, rng, hidden)
        self.actor = DeterministicActor(networks.actor(plan))
        self.critic = Critic(networks.critic(plan))
        self.target_actor, self.target_critic = self.actor.make_target(), self.critic.make_target()
        self.actor_optimizer, self.critic_optimizer = adam(learning_rate), adam(learning_rate)
        self.gamma, self.tau = gamma, tau
        policy = ActorPolicy(step_spec, action_spec, self.actor)
        super().__init__(step_spec, action_spec, policy, NoisyPolicy(policy, noise))

    def update(self, batch, step):
        next_action = self.target_actor.at(batch.next_observation)
        next_q = self.target_critic.at(batch.next_observation, next_action)
        td_target = batch.reward + self.gamma * batch.discount * next_q

        def critic_losses():
            return tf.square(self.critic.at(batch.observation, batch.action) - td_target)

        def actor_losses():
            return -self.critic.at(batch.observation, self.actor.at(batch.observation))

        critic_loss = step.descend(self.critic_optimizer, [self.critic], critic_losses)
        actor_loss = step.descend(self.actor_optimizer, [self.actor], actor_losses)
        targets = [self.target_actor, self.target_critic]
        step.every(1, follow, targets, [self.actor, self.critic], self.tau)
        self.log("critic_loss", critic_loss)
        self.log("actor_loss", actor_loss)
        return critic_loss + actor_loss
