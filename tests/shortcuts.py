"""A TensorFlow agent without those parts of a run that a test is not about.

Of a tiny run's four seconds, tracing the update takes two and serialising the policy one.
"""

from contextlib import closing
from types import SimpleNamespace
from unittest import mock

import numpy as np
from support import collect, configure, minibatches, train

from rlhydra.building.hooks import WatchedHooks
from rlhydra.engine.agent_model import AgentModel
from rlhydra.engine.inputs import read_inputs
from rlhydra.policies.saving import PolicyWriter
from rlhydra.workers.messages import Evaluate
from rlhydra.workers.worker import Worker


def train_unsaved(*overrides, **options):
    """A real run, whose policies' folders stay empty."""

    def write(writer, path, facts, weights):
        path.mkdir(parents=True, exist_ok=True)

    with mock.patch.object(PolicyWriter, "write", write):
        return train(*overrides, **options)


class Traced:
    """A run's model, just begun. `warnings` and `source` are what its manifest would say."""

    def __init__(self, *overrides):
        self.config = configure(*overrides)
        self.inputs = read_inputs(self.config)
        self.warnings, self.source = [], None
        with closing(AgentModel(self.config, self.inputs)) as self.model:  # which ends its thread
            self.agent = self.model.agent
        self.model.begin(
            SimpleNamespace(
                rewards=self.inputs.rewards,
                state=SimpleNamespace(),
                warn=self.warnings.append,
                note_source=lambda source: setattr(self, "source", source),
            )
        )

    def worker(self):
        return Worker(self.config, self.inputs.spaces, 0, lambda: None)

    def collect(self, steps):
        """That many in each environment, by the agent's policy."""
        envs = self.config.train.num_envs
        return collect(self.worker(), steps, envs=envs, weights=self.model.weights())

    def learn(self, updates, steps=50):
        """The mean of each measure, after collecting if the agent does."""
        if self.config.collects:
            self.model.add(self.collect(steps))
        made, sums = self.model.train(updates, np.random.default_rng(0))
        return {"updates": made} | {name: total / count for name, (total, count) in sums.items()}

    def eval_return(self):
        order = Evaluate(list(range(self.config.eval.episodes)), 0, self.model.weights())
        return np.mean([summary["return"] for summary in self.worker().serve(order).summaries])


class Untraced(Traced):
    """Its updates run eagerly, and measure only loss/total."""

    def __init__(self, *overrides):
        with (
            mock.patch("rlhydra.engine.compiling.UpdateLoop", _EagerLoop),
            mock.patch.object(WatchedHooks, "require_called"),  # which tracing would
        ):
            super().__init__(*overrides)


class _EagerLoop:
    def __init__(self, update, logged, buffer, *how):
        self._update, self._buffer = update, buffer

    def compile(self):
        pass

    def compile_in(self, background):
        pass

    def run(self, due, rng):
        losses = [
            float(self._update(*batch).loss)
            for arrays in self._buffer.sample(due, rng)
            for batch in minibatches(self._buffer, arrays)
        ]
        return len(losses), {"loss/total": (sum(losses), len(losses))}
