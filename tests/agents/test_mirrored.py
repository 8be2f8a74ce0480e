"""compute.strategy=mirrored, on two logical CPUs."""

import json

import numpy as np
import pytest
from agent_runs import RUNS, run_of
from known_values import KnownNoise, batch_for
from support import AGENTS, fitted, make_agent, result, rows, succeeds, tiny
from two_devices import UPDATES, settings_of
from warm_start import exit_code

from rlhydra.runs.directory import RunDirectory


def train_mirrored(*overrides):
    # In a process of its own, because devices are fixed once TensorFlow has started.
    assert exit_code(*tiny(*overrides, "compute.strategy=mirrored", "compute.replicas=2")) == 0
    return RunDirectory("run")


def test_every_agent_learns_from_one_batch_on_each_of_two_devices_as_on_one():
    mirrored = json.loads(succeeds(module="agents.two_devices").splitlines()[-1])
    for name in AGENTS:
        agent = make_agent(*settings_of(name))
        agent.generator, batch = KnownNoise(), batch_for(name, agent)
        halves = [[float(agent.train(batch).loss) / 2] * 2 for _ in range(UPDATES)]
        np.testing.assert_allclose(mirrored[name], halves, rtol=1e-3, err_msg=name)


def test_a_run_that_splits_its_batches_agrees_with_one_device():
    """Of an agent without noise in its update, since replicas draw their own."""
    mirrored, single = rows(train_mirrored(*RUNS["ppo"]))[-1], rows(run_of("ppo"))[-1]
    assert mirrored["loss/critic"] == pytest.approx(single["loss/critic"], rel=1e-3)


def test_a_mirrored_run_with_noise_and_priorities_resumes_exactly():
    settings = (*fitted("sac"), "buffer=prioritized")
    train_mirrored(*settings, "train.env_steps=200")
    resumed = train_mirrored(*settings, "train.env_steps=300")
    train_mirrored(*settings, "train.env_steps=300", "run_dir=unbroken")
    assert result(resumed)[0] == result(RunDirectory("unbroken"))[0]
