"""CrossQ (Bhatt et al. 2024): SAC with batch-renormalised networks and no target network."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep

from rlhydra.agents.base import Agent, twin_error
from rlhydra.agents.exploration import StochasticPolicy
from rlhydra.agents.sac import entropy_goal, value_for_actor
from rlhydra.agents.updating import Batch, Step, last_value, loss_info, total
from rlhydra.backend.optimizers import adam, decay
from rlhydra.config.types import (
    BelowOne,
    Count,
    Finite,
    Fixed,
    Layers,
    Positive,
    PositiveInt,
    UnitInterval,
)
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import Critic, Head, SquashedActor
from rlhydra.seeding import draw_seed


class JointBatchSac(Agent):
    """SAC whose critics see a batch's steps and their successors as one, for their batch norms."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        actor: Head,
        critics: list[Any],
        gamma: float,
        learning_rate: float,
        adam_beta1: float,
        policy_delay: int,
        initial_temperature: float,
        target_entropy: Any,
        actor_learning_rate: float | None = None,
        actor_value: str = "lowest",
    ) -> None:
        actor_rate = learning_rate if actor_learning_rate is None else actor_learning_rate
        self.actor, self.critics = actor, critics
        self._log_temperature = tf.Variable(math.log(initial_temperature))
        self.actor_optimizer = adam(actor_rate, beta_1=adam_beta1)
        self.critic_optimizer = adam(learning_rate, beta_1=adam_beta1)
        self._temperature_optimizer = adam(actor_rate)
        self.gamma, self._policy_delay, self._actor_value = gamma, policy_delay, actor_value
        self._target_entropy = entropy_goal(target_entropy, action_spec)
        self._generator = tf.random.Generator.from_seed(draw_seed(rng))
        self._last_actor_loss = last_value()
        policy = StochasticPolicy(time_step_spec, action_spec, actor)
        super().__init__(time_step_spec, action_spec, policy)

    @property
    def temperature(self) -> tf.Tensor:
        return tf.exp(self._log_temperature)

    def td_target(self, batch: Batch, next_q: Sequence[tf.Tensor], log_pi: tf.Tensor) -> tf.Tensor:
        """[N], given each critic's value of the actor's next action, and its log-density."""
        next_value = tf.minimum(*next_q) - self.temperature * log_pi
        return batch.reward + self.gamma * batch.discount * next_value

    def actor_losses(self, batch: Batch, action: tf.Tensor, log_pi: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given the actor's own `action`, [N, A], and its log-density."""
        q = [critic.at(batch.observation, action) for critic in self.critics]
        return self.temperature * log_pi - value_for_actor(q, self._actor_value)

    def fit_critics(self, batch: Batch, step: Step, both: Any, log_pi: tf.Tensor) -> Any:
        """One step on `both`, (observations, actions) of [2N, ...]. Returns the loss and errors."""
        raise NotImplementedError

    def fit_actor(self, batch: Batch, step: Step) -> None:
        def objective() -> tuple[tf.Tensor, tf.Tensor]:
            action, log_pi = self.actor.at(batch.observation).draw(self.generator)
            return self.actor_losses(batch, action, log_pi), log_pi

        loss, log_pi = step.descend(self.actor_optimizer, [self.actor], objective)
        self._last_actor_loss.assign(loss)
        excess = -log_pi - self._target_entropy
        step.steer_temperature(self._temperature_optimizer, self._log_temperature, excess)

    def update(self, batch: Batch, step: Step) -> LossInfo:
        next_action, next_log_pi = self.actor.at(batch.next_observation).draw(self.generator)
        both = tf.nest.map_structure(
            lambda *halves: tf.concat(halves, 0),
            (batch.observation, batch.action),
            (batch.next_observation, next_action),
        )
        temperature = self.temperature
        critic_loss, td_error = self.fit_critics(batch, step, both, next_log_pi)
        step.every(self._policy_delay, self.fit_actor, batch, step)
        actor_loss = self._last_actor_loss.read_value()
        return loss_info(
            critic_loss + actor_loss,
            critic_loss=critic_loss,
            actor_loss=actor_loss,
            temperature=temperature,
            td_error=td_error,
        )


class CrossQ(JointBatchSac):
    """Override `td_target`, `critic_losses` or `actor_losses`."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        networks: Networks = PLAIN,
        *,
        gamma: UnitInterval,
        learning_rate: Positive,
        adam_beta1: BelowOne,
        hidden: Layers,
        critic_hidden: Layers,
        policy_delay: PositiveInt,
        renorm_warmup: Count,
        initial_temperature: Fixed[Positive],
        target_entropy: Finite | Literal["half"] | None,
        learning_rate_decay: bool = False,
        actor_value: Literal["lowest", "mean"] = "lowest",
    ) -> None:
        observation_spec = time_step_spec.observation
        plan = Architecture(observation_spec, action_spec, rng, hidden, renorm_warmup=renorm_warmup)
        actor = self.make_actor(networks.actor(plan))
        critic = networks.critic(dataclasses.replace(plan, hidden=critic_hidden))
        super().__init__(
            time_step_spec,
            action_spec,
            rng,
            actor,
            [self.make_critic(critic) for _ in range(2)],
            gamma,
            learning_rate,
            adam_beta1,
            policy_delay,
            initial_temperature,
            target_entropy,
            actor_value=actor_value,
        )
        self._decaying_rate = learning_rate if learning_rate_decay else None

    def set_progress(self, progress: int, budget: int) -> None:
        for optimizer in (self.actor_optimizer, self.critic_optimizer):
            decay(optimizer, self._decaying_rate, progress, budget)

    def make_actor(self, plan: Architecture) -> Head:
        """Its `at` gives a distribution that has `draw`."""
        return SquashedActor(plan)

    def make_critic(self, plan: Architecture) -> Head:
        """Its `at(observation, action)` gives [N]."""
        return Critic(plan)

    def critic_losses(self, batch: Batch, q: Sequence[tf.Tensor], target: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given every critic's value of it."""
        return 0.5 * total([tf.square(value - target) for value in q])

    def fit_critics(self, batch: Batch, step: Step, both: Any, log_pi: tf.Tensor) -> Any:
        if self._decaying_rate is not None:
            self.log("learning_rate", self.critic_optimizer.learning_rate)

        def objective() -> tuple[tf.Tensor, tf.Tensor]:
            q, next_q = zip(*(tf.split(c.at(*both), 2) for c in self.critics), strict=True)
            target = tf.stop_gradient(self.td_target(batch, next_q, log_pi))
            return self.critic_losses(batch, q, target), twin_error([value - target for value in q])

        return step.descend(self.critic_optimizer, self.critics, objective)
