"""Soft Actor-Critic (Haarnoja et al. 2018), with a learned temperature."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies.actor_policy import ActorPolicy
from tf_agents.trajectories import TimeStep

from rlhydra.agents.base import CriticAgent
from rlhydra.agents.exploration import StochasticPolicy
from rlhydra.agents.updating import Batch, Step, last_value, loss_info, lowest, total, weighted_mean
from rlhydra.backend.optimizers import adam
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
from rlhydra.networks.heads import Head, SquashedActor
from rlhydra.networks.structure import follow
from rlhydra.seeding import draw_seed


class Sac(CriticAgent):
    """Override `td_target`, `critic_losses` or `actor_losses`.

    target = r + gamma * (min Q_target(s', a') - temperature * log pi(a' | s')), with a' ~ pi
    actor's loss = temperature * log pi(a | s) - min Q(s, a), with a ~ pi
    """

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
        self.actor = self.make_actor(networks.actor(plan))
        self.critics = [self.make_critic(networks.critic(plan)) for _ in range(critics)]
        # Before the targets are copied, since it tells each network where its memory is stored.
        collecting = StochasticPolicy(time_step_spec, action_spec, self.actor, self.critics)
        self.target_critics = [critic.make_target() for critic in self.critics]
        self._log_alpha = tf.Variable(math.log(initial_temperature), name="log_temperature")
        self.actor_optimizer, self.critic_optimizer, self._alpha_optimizer = (
            adam(learning_rate, clipnorm=gradient_clipping) for _ in range(3)
        )
        self._target_entropy = entropy_goal(target_entropy, action_spec)
        self._target_period = target_period
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        self.gamma, self.reward_scale, self.tau = gamma, reward_scale, tau
        self._critics_in_target, self._entropy_in_target = critics_in_target, entropy_in_target
        self._actor_value, self._policy_delay = actor_value, policy_delay
        if policy_delay > 1:
            self._last_of_actor = [last_value() for _ in range(3)]
        policy = ActorPolicy(time_step_spec, action_spec, self.actor)
        super().__init__(time_step_spec, action_spec, policy, collecting)

    def make_actor(self, plan: Architecture) -> Head:
        """Its `at` gives a distribution that has `draw`."""
        return SquashedActor(plan)

    @property
    def temperature(self) -> tf.Tensor:
        return tf.exp(self._log_alpha)

    def td_target(self, batch: Batch) -> tf.Tensor:
        action, log_pi = self.actor.at(batch.next_observation).draw(self.generator)
        next_value = lowest(self._next_q(batch, action))
        if self._entropy_in_target:
            next_value -= self.temperature * log_pi
        return self.reward_scale * batch.reward + self.gamma * batch.discount * next_value

    def critic_losses(self, batch: Batch, q: Sequence[tf.Tensor], target: tf.Tensor) -> tf.Tensor:
        return 0.5 * super().critic_losses(batch, q, target)

    def actor_losses(self, batch: Batch, action: tf.Tensor, log_pi: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given the actor's own `action`, [N, A], and its log-density."""
        q = [critic.at(batch.observation, action) for critic in self.critics]
        return self.temperature * log_pi - value_for_actor(q, self._actor_value)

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
        step.every(self._target_period, follow, self.target_critics, self.critics, self.tau)
        return loss_info(
            critic_loss + actor_loss + alpha_loss,
            critic_loss=critic_loss,
            actor_loss=actor_loss,
            alpha_loss=alpha_loss,
            temperature=temperature,
            entropy=entropy,
            td_error=td_error,
        )

    def _next_q(self, batch: Batch, action: tf.Tensor) -> list[tf.Tensor]:
        """Of `critics_in_target` targets, drawn for the whole batch. The others are not run."""
        calls = [
            functools.partial(c.at, batch.next_observation, action) for c in self.target_critics
        ]
        if self._critics_in_target == len(calls):
            return [call() for call in calls]
        order = tf.argsort(self.generator.normal([len(calls)]))
        return [tf.switch_case(order[at], calls) for at in range(self._critics_in_target)]


def value_for_actor(q: Sequence[tf.Tensor], setting: str) -> tf.Tensor:
    """What `agent.actor_value` makes of the critics' values, each [N]."""
    return total(q) / len(q) if setting == "mean" else lowest(q)


def entropy_goal(setting: Any, action_spec: tf.TensorSpec) -> Any:
    """What `agent.target_entropy` stands for."""
    if isinstance(setting, str):
        return -action_spec.shape[0] / 2
    return -action_spec.shape[0] if setting is None else setting
