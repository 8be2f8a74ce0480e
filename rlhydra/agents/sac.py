"""Soft Actor-Critic on TF-Agents' `SacAgent`.

The losses are the stock agent's. They are written out again so that noise comes from a
checkpointed generator, memories start from their stored states, and the temperature reuses the
actor's forward pass.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.sac.sac_agent import SacAgent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep

from rlhydra.agents.base import CriticAgent, alias
from rlhydra.agents.exploration import StochasticPolicy
from rlhydra.agents.training import (
    adam,
    entropy_goal,
    follow,
    last_value,
    minimum,
    step_counter,
    total,
    weighted_mean,
)
from rlhydra.agents.updating import Batch, Step
from rlhydra.config.types import (
    Finite,
    Fixed,
    Layers,
    Positive,
    PositiveInt,
    Several,
    Share,
    UnitInterval,
)
from rlhydra.errors import ConfigError
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import Critic, SquashedActor
from rlhydra.seeding import draw_seed


class SacInfo(NamedTuple):
    critic_loss: tf.Tensor
    actor_loss: tf.Tensor
    alpha_loss: tf.Tensor
    temperature: tf.Tensor
    entropy: tf.Tensor
    td_error: tf.Tensor


class Sac(CriticAgent, SacAgent):
    """Override `td_target`, `critic_losses` or `actor_losses`."""

    actor = alias("_actor_network")
    critics = alias("_critic_network_1", "_critic_network_2", "_more_critics", many=True)
    target_critics = alias(
        "_target_critic_network_1", "_target_critic_network_2", "_more_targets", many=True
    )
    _more_critics: Sequence[Any] = ()  # than the stock agent's two
    _more_targets: Sequence[Any] = ()
    actor_optimizer, critic_optimizer = alias("_actor_optimizer"), alias("_critic_optimizer")

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        networks: Networks = PLAIN,
        *,
        gamma: UnitInterval,
        learning_rate: Positive,
        hidden: Layers,
        recurrent: bool,
        memory_size: PositiveInt,
        tau: Share,
        target_period: PositiveInt,
        reward_scale: Positive,
        gradient_clipping: Positive | None,
        initial_temperature: Fixed[Positive],
        target_entropy: Finite | Literal["half"] | None,
        critics: Several = 2,
        critics_in_target: PositiveInt = 2,
        actor_value: Literal["lowest", "mean"] = "lowest",
        entropy_in_target: bool = True,
        policy_delay: PositiveInt = 1,
    ) -> None:
        if critics_in_target > critics:
            raise ConfigError(f"agent.critics_in_target: there are only {critics} agent.critics")
        memory = memory_size if recurrent else None
        plan = Architecture(time_step_spec.observation, action_spec, rng, hidden, memory=memory)
        actor, critic = networks.actor(plan), networks.critic(plan)
        SacAgent.__init__(
            self,
            time_step_spec,
            action_spec,
            actor_network=SquashedActor(actor),
            critic_network=Critic(critic),
            critic_network_2=Critic(critic),
            target_critic_network=Critic(critic.for_targets()),
            target_critic_network_2=Critic(critic.for_targets()),
            actor_optimizer=adam(learning_rate, clipnorm=gradient_clipping),
            critic_optimizer=adam(learning_rate, clipnorm=gradient_clipping),
            alpha_optimizer=adam(learning_rate, clipnorm=gradient_clipping),
            gamma=gamma,
            target_update_tau=tau,
            target_update_period=target_period,
            reward_scale_factor=reward_scale,
            initial_log_alpha=math.log(initial_temperature),
            target_entropy=entropy_goal(target_entropy, action_spec),
            train_step_counter=step_counter(),
        )
        if critics > 2:
            self._more_critics = [Critic(critic) for _ in range(critics - 2)]
            self._more_targets = [network.make_target() for network in self._more_critics]
        self._collect_policy = StochasticPolicy(
            time_step_spec, action_spec, self.actor, self.critics
        )
        for source, target in zip(self.critics, self.target_critics, strict=True):
            target.memory_slot = source.memory_slot
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        self.gamma, self.reward_scale, self.tau = gamma, reward_scale, tau
        self._critics_in_target, self._entropy_in_target = critics_in_target, entropy_in_target
        self._actor_value, self._policy_delay = actor_value, policy_delay
        if policy_delay > 1:
            self._last_of_actor = [last_value() for _ in range(3)]

    @property
    def temperature(self) -> tf.Tensor:
        return tf.exp(self._log_alpha)

    def td_target(self, batch: Batch) -> tf.Tensor:
        action, log_pi = self.actor.at(batch.next_observation).draw(self.generator)
        next_value = minimum(self._next_q(batch, action))
        if self._entropy_in_target:
            next_value -= self.temperature * log_pi
        return self.reward_scale * batch.reward + self.gamma * batch.discount * next_value

    def critic_losses(self, batch: Batch, q: Sequence[tf.Tensor], target: tf.Tensor) -> tf.Tensor:
        return 0.5 * super().critic_losses(batch, q, target)

    def actor_losses(self, batch: Batch, action: tf.Tensor, log_pi: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given the actor's own `action`, [N, A], and its log-density."""
        q = [critic.at(batch.observation, action) for critic in self.critics]
        value = total(q) / len(q) if self._actor_value == "mean" else minimum(q)
        return self.temperature * log_pi - value

    def update(self, batch: Batch, step: Step) -> LossInfo:
        def actors_objective() -> tuple[tf.Tensor, tf.Tensor]:
            action, log_pi = self.actor.at(batch.observation).draw(self.generator)
            return self.actor_losses(batch, action, log_pi), log_pi

        def move_actor() -> list[tf.Tensor]:
            loss, log_pi = step.descend(self.actor_optimizer, [self.actor], actors_objective)
            excess = -log_pi - self._target_entropy
            alpha_loss = step.steer_temperature(self._alpha_optimizer, self._log_alpha, excess)
            return [loss, alpha_loss, weighted_mean(-log_pi, step.weights)]

        def move_actor_and_remember() -> None:
            for last, value in zip(self._last_of_actor, move_actor(), strict=True):
                last.assign(value)

        temperature = self.temperature
        critic_loss, td_error = self.fit_critics(batch, step)
        if self._policy_delay > 1 and step.learning:
            step.every(self._policy_delay, move_actor_and_remember)
            actor_loss, alpha_loss, entropy = (last.read_value() for last in self._last_of_actor)
        else:
            actor_loss, alpha_loss, entropy = move_actor()
        step.every(self._target_update_period, follow, self.target_critics, self.critics, self.tau)
        info = SacInfo(critic_loss, actor_loss, alpha_loss, temperature, entropy, td_error)
        return LossInfo(critic_loss + actor_loss + alpha_loss, info)

    def _next_q(self, batch: Batch, action: tf.Tensor) -> list[tf.Tensor]:
        """Of `critics_in_target` targets, drawn for the whole batch. The others are not run."""
        calls = [
            functools.partial(c.at, batch.next_observation, action) for c in self.target_critics
        ]
        if self._critics_in_target == len(calls):
            return [call() for call in calls]
        order = tf.argsort(self.generator.normal([len(calls)]))
        return [tf.switch_case(order[at], calls) for at in range(self._critics_in_target)]
