"""A TensorFlow agent without those parts of a run that a test is not about.

Of a tiny run's three seconds, tracing and optimising the update take half, and serialising the
policy a quarter. Composing a config takes longer than building its agent.
"""

import functools
import shutil
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
from support import collect, configure, train, unbroken

from rlhydra.building.agent import build_agent
from rlhydra.building.hooks import WatchedHooks
from rlhydra.engine.agent_model import AgentModel
from rlhydra.engine.components import build_buffer
from rlhydra.engine.inputs import read_inputs
from rlhydra.engine.update_loop import UpdateLoop
from rlhydra.envs.probe import probe
from rlhydra.policies.saving import PolicyWriter
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.directory import RunDirectory
from rlhydra.workers.messages import Evaluate
from rlhydra.workers.worker import Worker

LEAN = ("checkpoint.code=false", "logging.tensorboard=false")
FEW_UPDATES = "train.updates_per_step=0.01"
SAVING = "checkpoint.every_seconds=0"  # before each iteration, which `killed_copy` needs

composed = functools.cache(configure)  # for settings that name nothing in the working directory


def agent_for(*overrides):
    return build_agent(config := composed(*overrides), probe(config))


def worker_for(*overrides):
    return Worker(config := composed(*overrides), probe(config), 0, lambda: None)


def buffer_for(*overrides, agent=None):
    config = composed(*overrides)
    return build_buffer(config, probe(config), agent or agent_for(*overrides))


def unsaved():
    """Meanwhile the folders of saved policies stay empty."""
    return mock.patch.object(
        PolicyWriter, "write", lambda self, path, *_: path.mkdir(parents=True, exist_ok=True)
    )


@contextmanager
def untraced():
    """Meanwhile updates run eagerly, though the config says otherwise."""
    with (
        mock.patch.object(UpdateLoop, "trace"),
        mock.patch.object(UpdateLoop, "compile"),
        mock.patch.object(WatchedHooks, "require_called"),  # which tracing would
    ):
        yield


def train_unsaved(*overrides, **options):
    with unsaved():
        return train(*LEAN, *overrides, **options)


def train_untraced(*overrides):
    """With saved policies, and a few eager updates."""
    with untraced():
        return train(*LEAN, FEW_UPDATES, *overrides)


def barely_trained(*overrides):
    """The same, made only once. Do not change it."""
    with untraced():
        return unbroken(*LEAN, FEW_UPDATES, *overrides)


def killed_copy(finished):
    """Of a run with SAVING, in `run`: what a kill in its last iteration would have left."""
    run = RunDirectory(shutil.copytree(finished.path, "run"))
    shutil.rmtree(Checkpoints(run.checkpoints).folders()[-1])
    with run.lock.held(), run.changing() as manifest:
        manifest.status, manifest.weights_sha256 = "running", None
    return run


class Traced:
    """A run's model, just begun. `warnings` and `source` are what its manifest would say."""

    def __init__(self, *overrides):
        self.config = configure(*overrides)
        self.inputs = read_inputs(self.config)
        self.warnings, self.source = [], None
        with unsaved(), mock.patch.object(UpdateLoop, "compile_in"):  # its first update will
            self.model = AgentModel(self.config, self.inputs)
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
    def __init__(self, *overrides):
        with untraced():
            super().__init__(*overrides)
