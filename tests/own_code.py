"""Agents, networks and callbacks as users write them, the faulty ones too."""

import functools
import os
import signal

import numpy as np
import tensorflow as tf
import toy_envs

import rlhydra
from rlhydra.agents.dqn import Dqn
from rlhydra.agents.iql import Iql
from rlhydra.agents.offline import BestOfSamples
from rlhydra.agents.ppo import Ppo
from rlhydra.agents.sac import Sac
from rlhydra.agents.td3 import Td3
from rlhydra.agents.updating import Batch
from rlhydra.networks.architecture import Architecture
from rlhydra.networks.heads import Critic, DeterministicActor, NarrowActor


class Counting(rlhydra.Callback):
    """Keeps state, logs it, and nudges the actor so that any repeat or omission shows."""

    def __init__(self, stop_at: int | None = None, stop_in: str = "row", fault: str | None = None):
        self.stop_at, self.stop_in, self.fault = stop_at, stop_in, fault
        self.state.update(iterations=0, noise=np.zeros(2))

    def on_iteration(self, run):
        self.state["iterations"] += 1
        self.state["noise"] += run.rng("nudge").normal(size=2)
        self.nudge(run.agent, 1e-3 * self.state["noise"][0])
        if self.stop_in == "iteration" and run.progress == self.stop_at:
            run.stop("enough")
        if os.environ.get("KILL_AT") == str(run.progress):
            os.kill(os.getpid(), signal.SIGKILL)

    def on_row(self, row, run):
        row["iterations"] = self.state["iterations"]
        row["mine/bias"] = self.nudge(run.agent, 0.01)
        if self.stop_in == "row" and run.progress == self.stop_at:
            run.stop("enough")
        if run.progress == 300 and not os.environ.get("MENDED"):
            match self.fault:
                case "raise":
                    raise ZeroDivisionError("my mistake")
                case "not_a_number":
                    row["ratio"] = float("nan")
                case "change":
                    row["eval/return"] = 0
                case "state":
                    self.state["seen"] = object()

    def nudge(self, agent, by):
        bias = agent.parts()["actor"][-1]
        return tf.reduce_sum(bias.assign_add(tf.fill(bias.shape, np.float32(by))))


class CountingInNumpy(Counting):
    def nudge(self, agent, by):
        agent.kernel += by
        return agent.kernel.sum()


class Draws(rlhydra.Callback):
    def on_row(self, row, run):
        row["draw"] = run.rng("draw").random()


class StopsAtOnce(rlhydra.Callback):
    def on_start(self, run):
        run.stop("it has begun")


class Misspelt(rlhydra.Callback):
    def on_rows(self, row, run):
        pass


class StartsSaturated(Sac):
    def begin_run(self, observations):
        self.actor.variables[-1].assign([9, 9, -9, -9])


class Logging(Sac):
    def td_target(self, batch):
        self.log("reward", batch.reward)
        self.log("mine/one", 1)
        return super().td_target(batch)

    def update(self, batch, step):
        step.every(4, lambda: self.log("counter_loss", self.train_step_counter))
        return super().update(batch, step)


class LogsATakenName(Sac):
    def td_target(self, batch):
        self.log("entropy", 1)
        return super().td_target(batch)


class MisspeltHook(Sac):
    def end_iteraton(self, progress, budget):
        pass


class StockLoss(Sac):
    def alpha_loss(self, time_steps):
        pass


class MisspeltValue(Sac):
    test_polices = None


class Unsaveable(Sac):
    def __init__(self, *arguments, **keys):
        super().__init__(*arguments, **keys)
        self.extra = [tf.Variable(1.0), tf.Variable(2.0)]
        self.extra.pop(0)  # TensorFlow cannot name the variables of a list that has shrunk


class ColumnLoss(Sac):
    def critic_losses(self, batch, q, target):
        return tf.square(q[0][:, None] - target)


layers = tf.keras.layers


def stateful_encoder(spec, rng, width: int = 8):
    """Nothing in it is given a seed."""
    stack = [layers.Dense(width), layers.BatchNormalization(momentum=0.9), layers.Dropout(0.2)]
    return tf.keras.Sequential([*stack, layers.GaussianNoise(0.1), layers.Activation("tanh")])


def recurrent_encoder(spec, rng, cell: str):
    inputs = tf.keras.Input(spec.shape)
    return tf.keras.Model(
        inputs, getattr(layers, cell)(4, dropout=0.1)(layers.Reshape((-1, 1))(inputs))
    )


class ScanningEncoder(layers.Layer):
    def __init__(self, spec, rng):
        super().__init__()
        self.dense = layers.Dense(4)

    def call(self, observation):
        rows = self.dense(observation)
        sums = tf.scan(lambda so_far, x: tf.tanh(so_far + x), tf.stack([rows, 2 * rows]))
        return sums[0] + sums[1]


class ByKey(layers.Layer):
    """For toy_envs.Nested."""

    def __init__(self, spec, rng):
        super().__init__()
        assert spec["a"]["image"].dtype == tf.uint8
        self.convolution = layers.Conv2D(2, 3)

    def call(self, observation):
        image = self.convolution(tf.cast(observation["a"]["image"], tf.float32) / 255)
        return tf.concat([tf.reduce_mean(image, (1, 2)), observation["z"][0][:, :, 0]], -1)


def side_by_side(spec, rng):
    return layers.Lambda(lambda parts: tf.concat(tf.nest.flatten(parts), -1))


def flat(spec, rng):
    return layers.Flatten()


def coarse(spec, rng):
    return tf.keras.Sequential([layers.Rescaling(1 / 255), layers.GlobalAveragePooling1D()])


def torso(spec, rng, hidden, activation, decay: float = 0.0):
    penalty = tf.keras.regularizers.L2(decay)
    stack = [layers.Dense(width, activation, kernel_regularizer=penalty) for width in hidden]
    return tf.keras.Sequential([*stack, layers.Dropout(0.1)])


def normed_torso(spec, rng, hidden):
    return stateful_encoder(spec, rng, *hidden)


def whole_torso(spec, rng, outputs, surplus: int = 0):
    return layers.Dense(outputs + surplus)


def faulty_encoder(spec, rng, fault: str):
    return {
        "no_layer": lambda: tf.identity,
        "no_rows": lambda: layers.Reshape((2, 1)),
        "stateful": lambda: tf.keras.Sequential(
            [layers.Reshape((2, 1)), layers.GRU(2, stateful=True)]
        ),
    }[fault]()


class Weighted(Sac):
    def __init__(self, *arguments, weight=1.0, doubled=1.0, **keys):
        super().__init__(*arguments, **keys)
        self.weight, self.doubled = weight, 2 * doubled

    def td_target(self, batch):
        self.log("weight_seen", self.weight)
        return self.weight * super().td_target(batch)


class Unseeded(Sac):
    def td_target(self, batch):
        return super().td_target(batch) + 0.01 * tf.random.normal(batch.reward.shape)


class Forgetful(Sac):
    """Counts in plain Python."""

    def __init__(self, *arguments, **keys):
        super().__init__(*arguments, **keys)
        self.iterations, self.bonus = 0, tf.Variable(0.0, trainable=False)

    def end_iteration(self, env_steps, budget):
        self.iterations += 1
        self.bonus.assign(0.1 * self.iterations)

    def td_target(self, batch):
        return super().td_target(batch) + self.bonus


class MissesACritic(Sac):
    def critic_losses(self, batch, q, target):
        return tf.square(q[0] - target)


class Branching(Sac):
    def td_target(self, batch):
        return batch.reward if self.train_step_counter < 5 else super().td_target(batch)


class Patient(rlhydra.Callback):
    """Its lost count would matter only long after a check."""

    seen = 0

    def on_iteration(self, run):
        self.seen += 1
        if self.seen == 10_000:
            run.stop("enough")


class Meddling(rlhydra.Callback):
    def on_iteration(self, run):
        toy_envs.Drift.push = lambda self, action: np.zeros(2) + 1e-4 * run.progress * action


class DrawnAtStart(layers.Layer):
    def __init__(self, spec, rng):
        super().__init__()
        self.scale = tf.Variable(np.random.rand(), dtype=tf.float32)

    def call(self, observation):
        return self.scale * observation


class Bonus(Ppo):
    """For toy_envs.Counter: it learns from its bonus alone, as before any reward is found."""

    def rewards(self, batch):
        return 0.01 * batch.next_observation[:, 1]


class Preprocessing(Ppo):
    def preprocess_sequence(self, rollout):
        return {"link": 2 * Batch(rollout).action}  # a store has a column of that name too


class ReplacesItsActor(Sac):
    def __init__(self, *arguments, **keys):
        super().__init__(*arguments, **keys)
        self.actor = self.actor.copy()


class SetsGamma(Sac):
    def set_progress(self, progress, budget):
        self.gamma = 0.99 - progress / 1e4


class Sets(rlhydra.Callback):
    def __init__(self, path: str):
        *self.owners, self.name = path.split(".")

    def on_start(self, run):
        setattr(functools.reduce(getattr, self.owners, run.agent), self.name, False)


class CountsInItsLoss(Sac):
    def __init__(self, *arguments, **keys):
        super().__init__(*arguments, **keys)
        self.calls = 0

    def td_target(self, batch):
        self.calls += 1
        return super().td_target(batch) * min(1, self.calls / 100)


class SummedLoss(Sac):
    def actor_losses(self, *arguments):
        return tf.reduce_sum(super().actor_losses(*arguments))


class LateBonus(Ppo):
    def update(self, batch, step):
        batch.reward += 1
        return super().update(batch, step)


class Killer(rlhydra.Callback):
    def on_iteration(self, run):
        if os.environ.get("KILL_AT") == str(run.progress):
            os.kill(os.getpid(), signal.SIGKILL)


class LogsItsSteps(Dqn):
    def td_target(self, batch):
        self.log("two", tf.ones_like(batch.reward) * 2)
        return super().td_target(batch)


class CallsNumpy(LogsItsSteps):
    def td_target(self, batch):
        return tf.reshape(tf.numpy_function(np.tanh, [super().td_target(batch)], tf.float32), [-1])


class Asserts(LogsItsSteps):
    def td_target(self, batch):
        tf.debugging.assert_less(batch.reward, 1e9)
        return super().td_target(batch)


class Nudge(rlhydra.Callback):
    """Changes the actor by noise and by a count that only its checkpointed state has."""

    def on_iteration(self, run):
        self.state["count"] = self.state.get("count", 0) + 1
        bias = run.agent.policy.variables()[-1]
        bias.assign_add(run.rng("nudge").normal(size=bias.shape) * 0.01 / self.state["count"])

    def on_row(self, row, run):
        row["nudges"] = self.state.get("count", 0)


def blinded(kind):
    class Blinded(kind):
        def update(self, batch, step):
            batch.observation = tf.zeros_like(batch.observation)
            batch.next_observation = tf.zeros_like(batch.next_observation)
            return super().update(batch, step)

    return Blinded


def log_extras(agent, batch):
    """For toy_envs.Informing: how far the extras are from where the steps led."""
    then = getattr(batch.next_observation, "observations", batch.next_observation)
    then = then["observation"] if isinstance(then, dict) else then
    place = batch.extras["sim.place"]
    agent.log("place_error", tf.abs(place - tf.reshape(then, [-1, 2])))
    agent.log("cost_error", tf.abs(batch.extras["cost"] - place[:, 0]))
    agent.log("size", tf.abs(place) * batch.extras["a/b"][:, None])


class SacWithExtras(Sac):
    def update(self, batch, step):
        log_extras(self, batch)
        return super().update(batch, step)


class Td3WithExtras(Td3):
    def update(self, batch, step):
        log_extras(self, batch)
        return super().update(batch, step)


class PpoWithExtras(Ppo):
    def update(self, batch, step):
        log_extras(self, batch)
        return super().update(batch, step)


class IqlWithExtras(Iql):
    def update(self, batch, step):
        log_extras(self, batch)
        return super().update(batch, step)


class ActsByItsCritic(Sac):
    def __init__(self, *arguments, **keys):
        super().__init__(*arguments, **keys)
        specs, noise = (self.time_step_spec, self.action_spec), np.eye(3, 1)
        self._policy = BestOfSamples(*specs, self.actor, self.critics[0], noise)

    def make_actor(self, plan):
        return NarrowActor(plan)


class IgnoresItsPlan(Sac):
    def make_critic(self, plan):
        return Critic(Architecture(plan.observation_spec, plan.action_spec, plan.rng, [4]))


class MakesTheWrongHead(Sac):
    def make_actor(self, plan):
        return DeterministicActor(plan)


class Doubling:
    def td_target(self, batch):
        return 2 * super().td_target(batch)


class MixesInTooLate(Sac, Doubling):
    pass


class ForgetsItsResult(Ppo):
    def preprocess_sequence(self, rollout):
        pass
