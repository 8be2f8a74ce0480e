"""Clipped PPO on TF-Agents' `PPOClipAgent`.

The losses are the stock agent's. Returns are estimated here, because the stock agent does not
bootstrap at time limits, and `train` makes one step on a minibatch instead of whole epochs.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.ppo.ppo_clip_agent import PPOClipAgent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep, Transition

from rlhydra.agents.base import Agent, alias
from rlhydra.agents.exploration import StochasticPolicy
from rlhydra.agents.schedules import may_be_nonzero
from rlhydra.agents.training import (
    adam,
    decay,
    step_counter,
    sum_backwards,
    weighted_mean,
)
from rlhydra.agents.updating import Batch, Step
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
from rlhydra.networks.encoders import numbers
from rlhydra.networks.heads import Value, stochastic_actor
from rlhydra.networks.normalization import Moments, Normalizer


class PpoInfo(NamedTuple):
    actor_loss: tf.Tensor
    critic_loss: tf.Tensor
    entropy: tf.Tensor
    approximate_kl: tf.Tensor
    clip_fraction: tf.Tensor
    learning_rate: tf.Tensor


class Ppo(Agent, PPOClipAgent):
    """Override `rewards`, `advantages`, `td_target`, `critic_losses` or `actor_losses`.

    A batch's extras are `log_prob`, `return` and the standardised `advantage`, each [N].
    """

    actor, critics = alias("_actor_net"), alias("_value_net", many=True)
    optimizer = alias("_optimizer")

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
        normalize_observations: bool,
        normalize_rewards: bool,
        squash_mean: bool = False,
    ) -> None:
        spec = time_step_spec.observation
        plain = numbers(spec, tensor_spec.zero_spec_nest(spec, [1]))
        normalizer = Normalizer() if normalize_observations and plain is not None else None
        memory = memory_size if recurrent else None
        plan = Architecture(
            spec, action_spec, rng, hidden, activation, memory, normalizer, orthogonal_init
        )
        actor = stochastic_actor(
            networks.actor(plan, trains_encoder=True), initial_log_std, squash_mean
        )
        PPOClipAgent.__init__(
            self,
            time_step_spec,
            action_spec,
            optimizer=adam(learning_rate, epsilon=1e-5, global_clipnorm=gradient_clipping),
            actor_net=actor,
            value_net=Value(networks.critic(plan)),
            importance_ratio_clipping=clip,
            lambda_value=gae_lambda,
            discount_factor=gamma,
            entropy_regularization=entropy_weight,
            value_pred_loss_coef=value_weight,
            normalize_rewards=False,
            normalize_observations=False,
            train_step_counter=step_counter(),
        )
        self._policy = StochasticPolicy(time_step_spec, action_spec, actor)
        self._collect_policy = StochasticPolicy(
            time_step_spec, action_spec, actor, [self._value_net]
        )
        self._normalizer = normalizer
        self._observation_moments = (
            Moments(plain.shape[1:]) if normalizer and plain is not None else None
        )
        self._return_moments = Moments(()) if normalize_rewards else None
        self._decaying_rate = learning_rate if learning_rate_decay else None
        self.gamma, self.gae_lambda, self.clip = gamma, gae_lambda, clip
        self.value_weight, self.entropy_weight = value_weight, entropy_weight

    def set_progress(self, progress: int, budget: int) -> None:
        # Only now, so that a rollout is learned from under the statistics that collected it.
        if self._normalizer and self._observation_moments:
            self._normalizer.adopt(self._observation_moments)
        decay(self._optimizer, self._decaying_rate, progress, budget)

    def _preprocess_sequence(self, rollout: Transition) -> Transition:
        now, chosen, then = rollout
        if self._observation_moments:
            self._observation_moments.update(
                numbers(self.time_step_spec.observation, now.observation)
            )
        reward = self.rewards(Batch(rollout))
        if self._return_moments:
            self._return_moments.update(chosen.info["return_so_far"])
            reward = self._return_moments.scale(reward)
        value, next_value = self._values(rollout)
        td_error = reward + self.gamma * then.discount * next_value - value
        advantage = self.advantages(td_error, then.is_last())
        mean, variance = tf.nn.moments(advantage, 0)
        info = {
            "log_prob": chosen.info["log_prob"],
            "return": value + advantage,
            "advantage": (advantage - mean) * tf.math.rsqrt(variance + 1e-8),
        }
        return rollout._replace(action_step=chosen._replace(info=info))

    def _values(self, rollout: Transition) -> tuple[tf.Tensor, tf.Tensor]:
        """Of each step's observation, and of the next."""
        now, chosen, then = rollout
        if chosen.state:
            value, state = self._value_net(now.observation, network_state=chosen.state[1])
            return value, self._value_net(then.observation, network_state=state)[0]
        # The next step has the same observation, except after a last one.
        lasts = tf.where(then.is_last())
        finals = tf.nest.map_structure(lambda leaf: tf.gather(leaf, lasts[:, 0]), then.observation)
        value, final_value = (self._value_net(x)[0] for x in (now.observation, finals))
        return value, tf.tensor_scatter_nd_update(tf.roll(value, -1, 0), lasts, final_value)

    def rewards(self, batch: Batch) -> tf.Tensor:
        """For a whole rollout, [steps], before they are scaled. The place for a bonus."""
        return batch.reward

    def advantages(self, td_error: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
        """For a whole rollout in time order, [steps]. `last` ends an episode or a stream."""
        return sum_backwards(td_error, self.gamma * self.gae_lambda * tf.cast(~last, tf.float32))

    def td_target(self, batch: Batch) -> tf.Tensor:
        """What the critic should have said of each step, [N]."""
        if batch.has_other_returns:
            raise ConfigError("PPO's returns are fixed before its updates; override rewards(batch)")
        return batch.extras["return"]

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
            info = PpoInfo(
                actor_loss,
                critic_loss,
                entropy=weighted_mean(entropy, step.weights),
                approximate_kl=weighted_mean(ratio - 1 - log_ratio, step.weights),
                clip_fraction=weighted_mean(tf.cast(clipped, tf.float32), step.weights),
                learning_rate=tf.identity(self.optimizer.learning_rate),
            )
            return LossInfo(loss, info)

        return step.descend(self.optimizer, [self.actor, *self.critics], objective)
