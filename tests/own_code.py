"""Agents, networks and callbacks as users write them, the faulty ones too."""

import os
import signal

import numpy as np
import tensorflow as tf

import rlhydra
from rlhydra.agents.sac import Sac


class Counting(rlhydra.Callback):
    """Keeps state, logs it, and nudges the actor so that any repeat or omission shows."""

    def __init__(self, stop_at: int | None = None, stop_in: str = "row", fault: str | None = None):
        self.stop_at, self.stop_in, self.fault = stop_at, stop_in, fault
        self.state.update(iterations=0, noise=np.zeros(2))

    def on_iteration(self, run):
        self.state["iterations"] += 1
        self.state["noise"] += run.rng("nudge").normal(size=2)
        bias = run.agent.parts()["actor"][-1]
        bias.assign_add(tf.fill(bias.shape, np.float32(1e-3 * self.state["noise"][0])))
        if self.stop_in == "iteration" and run.progress == self.stop_at:
            run.stop("enough")
        if os.environ.get("KILL_AT") == str(run.progress):
            os.kill(os.getpid(), signal.SIGKILL)

    def on_row(self, row, run):
        row["iterations"] = self.state["iterations"]
        row["mine/bias"] = tf.reduce_sum(
            run.agent.parts()["actor"][-1].assign_add(
                tf.fill(run.agent.parts()["actor"][-1].shape, 0.01)
            )
        )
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
    test_policy = None


class Unsaveable(Sac):
    def __init__(self, *arguments, **keys):
        super().__init__(*arguments, **keys)
        self.extra = [tf.Variable(1.0), tf.Variable(2.0)]
        self.extra.pop(0)  # TensorFlow cannot name the variables of a list that has shrunk


class ColumnLoss(Sac):
    def critic_losses(self, batch, q, target):
        return tf.square(q[0][:, None] - target)
