"""PPO-Lagrangian (Ray et al. 2019), with OmniSafe's update of the multiplier."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Transition

from rlhydra.agents.ppo import Ppo
from rlhydra.config.types import Finite, Fixed, NonNegative, Positive, PositiveInt

_BETAS = np.array([0.9, 0.999])  # Adam's


class PpoLagrangian(Ppo):
    """Override `rewards`, `advantages`, `td_target`, `critic_losses` or `actor_losses`.

    advantage = (the reward's - multiplier * the cost's) / (1 + multiplier)

    Before each rollout's updates, Adam moves the multiplier by the latest episodes' excess cost.
    `multiplier_gain` times that excess is then added, which damps its swings.
    """

    valued_extras = ("cost",)

    def __init__(
        self,
        *arguments: Any,
        cost_limit: Fixed[Finite],
        cost_episodes: PositiveInt,
        initial_multiplier: Fixed[NonNegative],
        multiplier_rate: Fixed[Positive],
        multiplier_gain: Fixed[NonNegative],
        **keys: Any,
    ) -> None:
        super().__init__(*arguments, **keys)
        self._limit, self._rate, self._gain = cost_limit, multiplier_rate, multiplier_gain
        self.multiplier = tf.Variable(initial_multiplier, trainable=False, dtype=tf.float32)
        self._integral = tf.Variable(self.multiplier, trainable=False)
        self._costs = tf.Variable(np.full(cost_episodes, np.nan), trainable=False)
        self._moments = tf.Variable(np.zeros(2), trainable=False)
        self._steps = tf.Variable(0, trainable=False)

    def note_episodes(self, episodes: Sequence[Mapping[str, float]]) -> None:
        costs = np.append(self._costs.numpy(), [episode["cost"] for episode in episodes])
        self._costs.assign(costs := costs[len(episodes) :])
        if np.isnan(costs).all():
            return
        excess = np.nanmean(costs) - self._limit
        moments = _BETAS * self._moments.numpy() + (1 - _BETAS) * [excess, excess**2]
        mean, square = moments / (1 - _BETAS ** self._steps.assign_add(1).numpy())
        self._moments.assign(moments)
        change = self._rate * mean / (np.sqrt(square) + 1e-8)
        self._integral.assign(max(0.0, self._integral.numpy() + change))
        self.multiplier.assign(max(0.0, self._integral.numpy() + self._gain * excess))

    def estimates(self, rollout: Transition) -> dict[str, tf.Tensor]:
        found = super().estimates(rollout)
        self.log("multiplier", self.multiplier)
        cost = found["cost_advantage"] - tf.reduce_mean(found["cost_advantage"])
        advantage = (found["advantage"] - self.multiplier * cost) / (1 + self.multiplier)
        return found | {"advantage": advantage}
