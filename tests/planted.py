"""Environments and agents with one fault each, for a run to name."""

import sys

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Dict
from toy_envs import Drift, Identity, register

from rlhydra.agents.ppo import Ppo
from rlhydra.agents.sac import Sac
from rlhydra.seeding import training_episode_seed


@register
class Extended(Identity):
    """With a second entry of `offset` plus `width` times a coin, which is tossed at each reset."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, offset=0.0, width=0.0, dtype="float64", paid=0.0):
        self.offset, self.width, self.dtype, self.paid = offset, width, dtype, paid

    def draw(self):
        if not self.steps:
            self.cue = self.offset + self.width * self.np_random.integers(2)
        return np.append(super().draw(), self.cue).astype(self.dtype)

    def distance(self, action):
        return super().distance(action) - self.paid


@register
class Unpaid(Identity):
    def distance(self, action):
        return 1.0


@register
class Hopeless(Identity):
    def step(self, action):
        return *super().step(action)[:4], {"is_success": False}


@register
class Poisoned(Drift):
    """At step 12 of the second environment's fourth episode, its sensor or its reward is NaN."""

    observation_space = Dict({"point": Drift.observation_space, "sensor": Box(-1, 1, (1,))})

    def __init__(self, what):
        super().__init__()
        self.what = what

    def is_due(self, what):
        due = what, 12, training_episode_seed(0, 1, 3)
        return (self.what, self.steps, self.np_random_seed) == due

    def observe(self):
        return {"point": self.point, "sensor": np.array([np.nan if self.is_due("sensor") else 0])}

    def step(self, action):
        observation, reward, _, *more = super().step(action)
        return observation, np.nan if self.is_due("reward") else reward, False, *more


@register
class OnePay(gymnasium.Env):
    """Pays 1 and 2 for any two actions, and then ends."""

    observation_space, action_space = Box(0, 2, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, "f4"), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps]), float(self.steps), self.steps == 2, False, {}


class PoisonedSac(Sac):
    """In that update, its actor's loss is NaN; or its critics' gradient, under a finite loss."""

    def __init__(self, *arguments, what: str, at: int, **keys):
        super().__init__(*arguments, **keys)
        self.what, self.at = what, at

    def sign(self, what):
        """0 in that update, and 1 in any other."""
        if tf.executing_eagerly():
            print(f"eager in update {int(self.train_step_counter)}")
        return tf.cast((self.train_step_counter != self.at) | (self.what != what), tf.float32)

    def critic_losses(self, batch, q, target):
        steep = tf.sqrt(self.sign("gradient") + (q[0] - tf.stop_gradient(q[0])))
        return super().critic_losses(batch, q, target) + steep

    def actor_losses(self, batch, action, log_pi):
        return super().actor_losses(batch, action, log_pi) + tf.math.log(2 * self.sign("loss") - 1)


class Overpromising(Sac):
    """Its target forgets gamma, and then some."""

    def td_target(self, batch):
        return 1.2 * super().td_target(batch)


class Inspected(Ppo):
    """Uses what only plain Python has, in each kind of method."""

    def look(self, name, values):
        if float(tf.reduce_max(tf.abs(values))) > 0:
            print(name, values.numpy().shape, file=sys.stdout)
        breakpoint()
        return values

    def rewards(self, batch):
        return self.look("rewards", batch.reward)

    def advantages(self, td_error, last):
        return self.look("advantages", super().advantages(td_error, last))

    def actor_losses(self, batch, ratio):
        return self.look("actor_losses", super().actor_losses(batch, ratio))
