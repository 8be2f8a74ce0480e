"""Proximal Policy Optimisation with a clipped objective (Schulman et al. 2017)."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.exploration import StochasticPolicy
from rlhydra.agents.rollouts import RolloutAgent, sum_backwards
from rlhydra.agents.updating import Batch, Step, loss_info, total, weighted_mean
from rlhydra.backend.optimizers import adam, decay
from rlhydra.backend.tracing import may_be_nonzero
from rlhydra.config.types import (
    Finite,
    Fixed,
    Layers,
    NonNegative,
    Positive,
    PositiveInt,
    UnitInterval,
)
from rlhydra.errors import ConfigError
from rlhydra.networks.architecture import PLAIN, Architecture, Networks
from rlhydra.networks.heads import Head, Value, stochastic_actor


class Ppo(RolloutAgent):
    """Override `rewards`, `advantages`, `td_target`, `critic_losses` or `actor_losses`.

    actor's loss = -min(ratio * advantage, clip(ratio, 1 - clip, 1 + clip) * advantage)

    A batch's extras are `log_prob`, `return` and the standardised `advantage`, each [N].

    Each key of `env.extras` that a subclass names in `valued_extras` is valued as the reward is,
    by a critic in `extra_critics`. The batch then has its `KEY_return` and its raw `KEY_advantage`.
    """

    valued_extras: Sequence[str] = ()

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: tf.TensorSpec,
        rng: np.random.Generator,
        networks: Networks = PLAIN,
        *,
        gamma: UnitInterval,
        gae_lambda: UnitInterval,
        learning_rate: Positive,
        learning_rate_decay: bool,
        hidden: Layers,
        activation: Literal["tanh", "relu"],
        orthogonal_init: bool,
        recurrent: bool,
        memory_size: PositiveInt,
        clip: Positive,
        value_weight: Positive,
        entropy_weight: NonNegative,
        initial_log_std: Fixed[Finite],
        gradient_clipping: Positive | None,
        squash_mean: bool = False,
    ) -> None:
        spec = time_step_spec.observation
        memory = memory_size if recurrent else None
        plan = Architecture(
            spec, action_spec, rng, hidden, activation, memory, orthogonal=orthogonal_init
        )
        self._initial_log_std, self._squash_mean = initial_log_std, squash_mean
        self.actor = self.make_actor(networks.actor(plan, trains_encoder=True))
        self.critics = [self.make_critic(networks.critic(plan))]
        self.optimizer = adam(learning_rate, epsilon=1e-5, global_clipnorm=gradient_clipping)
        companions = list(self.critics)
        if self.valued_extras:  # with an optimiser of their own, since their units are others
            made = {key: self.make_critic(networks.critic(plan)) for key in self.valued_extras}
            self.extra_critics = made
            self.extra_optimizer = adam(
                learning_rate, epsilon=1e-5, global_clipnorm=gradient_clipping
            )
            companions += made.values()
        self._decaying_rate = learning_rate if learning_rate_decay else None
        self.gamma, self.gae_lambda, self.clip = gamma, gae_lambda, clip
        self.value_weight, self.entropy_weight = value_weight, entropy_weight
        policy = StochasticPolicy(time_step_spec, action_spec, self.actor)
        collecting = StochasticPolicy(time_step_spec, action_spec, self.actor, companions)
        super().__init__(time_step_spec, action_spec, policy, collecting)

    def make_actor(self, plan: Architecture) -> Head:
        """Its `at` gives a distribution that has `log_prob` and `entropy`."""
        return stochastic_actor(plan, self._initial_log_std, self._squash_mean)

    def make_critic(self, plan: Architecture) -> Head:
        """Its `at` gives each observation's value, [N]."""
        return Value(plan)

    def set_progress(self, progress: int, budget: int) -> None:
        decay(self.optimizer, self._decaying_rate, progress, budget)
        if self.valued_extras:
            decay(self.extra_optimizer, self._decaying_rate, progress, budget)

    def estimates(self, rollout: Transition) -> dict[str, tf.Tensor]:
        value, advantage = self._advantage(rollout, rollout.next_time_step.reward, self.critics[0])
        mean, variance = tf.nn.moments(advantage, 0)
        standardised = (advantage - mean) * tf.math.rsqrt(variance + 1e-8)
        found = {"return": value + advantage, "advantage": standardised}
        self._log_fit(value, found["return"])
        for key in self.valued_extras:
            if (signal := Batch(rollout).extras[key]).shape.rank != 1:
                raise ConfigError(f"env.extras: {key} must be one number, for a critic to value it")
            value, advantage = self._advantage(rollout, signal, self.extra_critics[key])
            found |= {f"{key}_return": value + advantage, f"{key}_advantage": advantage}
        return found

    def _advantage(
        self, rollout: Transition, reward: tf.Tensor, critic: Head
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each step's value, and its advantage."""
        then, (value, next_value) = rollout.next_time_step, self._values(rollout, critic)
        td_error = reward + self.gamma * then.discount * next_value - value
        return value, self.advantages(td_error, then.is_last())

    def _values(self, rollout: Transition, critic: Head) -> tuple[tf.Tensor, tf.Tensor]:
        """Of each step's observation, and of the next."""
        now, chosen, then = rollout
        if chosen.state:
            value, state = critic(now.observation, network_state=chosen.state[critic.memory_slot])
            return value, critic(then.observation, network_state=state)[0]
        # The next step has the same observation, except after a last one.
        lasts = tf.where(then.is_last())
        finals = tf.nest.map_structure(lambda leaf: tf.gather(leaf, lasts[:, 0]), then.observation)
        value, final_value = critic.at(now.observation), critic.at(finals)
        return value, tf.tensor_scatter_nd_update(tf.roll(value, -1, 0), lasts, final_value)

    def advantages(self, td_error: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
        """For a whole rollout in time order, [steps]. `last` ends an episode or a stream."""
        return sum_backwards(td_error, self.gamma * self.gae_lambda * tf.cast(~last, tf.float32))

    def critic_losses(self, batch: Batch, q: Sequence[tf.Tensor], target: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given the one critic's value of its observation."""
        return tf.square(q[0] - target)

    def actor_losses(self, batch: Batch, ratio: tf.Tensor) -> tf.Tensor:
        """Each step's loss, [N], given its action's probability now over that when it was taken."""
        advantage = batch.extras["advantage"]
        clipped = tf.clip_by_value(ratio, 1 - self.clip, 1 + self.clip)
        return -tf.minimum(ratio * advantage, clipped * advantage)

    def update(self, batch: Batch, step: Step) -> LossInfo:
        target = tf.ensure_shape(self.td_target(batch), batch.reward.shape)

        def objective() -> LossInfo:
            policy = self.actor.at(batch.observation)
            log_ratio = policy.log_prob(batch.action) - batch.extras["log_prob"]
            ratio = tf.exp(log_ratio)
            actor_loss = step.mean(self.actor_losses(batch, ratio))
            values = [critic.at(batch.observation) for critic in self.critics]
            critic_loss = self.value_weight * step.mean(self.critic_losses(batch, values, target))
            loss, entropy = actor_loss + critic_loss, policy.entropy()
            if may_be_nonzero(self.entropy_weight):
                loss -= self.entropy_weight * step.mean(entropy)
            clipped = ratio != tf.clip_by_value(ratio, 1 - self.clip, 1 + self.clip)
            return loss_info(
                loss,
                actor_loss=actor_loss,
                critic_loss=critic_loss,
                entropy=weighted_mean(entropy, step.weights),
                approximate_kl=weighted_mean(ratio - 1 - log_ratio, step.weights),
                clip_fraction=weighted_mean(tf.cast(clipped, tf.float32), step.weights),
                learning_rate=tf.identity(self.optimizer.learning_rate),
            )

        info = step.descend(self.optimizer, [self.actor, *self.critics], objective)
        if self.valued_extras:
            self._fit_extra_critics(batch, step)
        return info

    def _fit_extra_critics(self, batch: Batch, step: Step) -> None:
        def losses() -> tf.Tensor:
            critics = self.extra_critics.items()
            errors = [c.at(batch.observation) - batch.extras[f"{key}_return"] for key, c in critics]
            return total([tf.square(error) for error in errors])

        networks = list(self.extra_critics.values())
        self.log("extra_critic_loss", step.descend(self.extra_optimizer, networks, losses))
