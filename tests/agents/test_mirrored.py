"""compute.strategy=mirrored, on two logical CPUs."""

import json

import numpy as np
import pytest
from agent_runs import RUNS, run_of
from forked import forked_succeeds
from known_values import KnownNoise, batch_for
from shortcuts import LEAN, SAVING, agent_for, killed_copy
from support import AGENTS, fitted, result, rows, tiny
from two_devices import UPDATES, settings_of
from warm_start import exit_code

from rlhydra.runs.directory import RunDirectory


def train_mirrored(*overrides):
    # In a process of its own, because devices are fixed once TensorFlow has started.
    assert (
        exit_code(*tiny(*LEAN, *overrides, "compute.strategy=mirrored", "compute.replicas=2")) == 0
    )
    return RunDirectory("run")


def test_every_agent_learns_from_one_batch_on_each_of_two_devices_as_on_one():
    mirrored = json.loads(forked_succeeds(module="agents.two_devices").splitlines()[-1])
    for name in AGENTS:
        agent = agent_for(*settings_of(name))
        agent.generator, batch = KnownNoise(), batch_for(name, agent)
        halves = [[float(agent.train(batch).loss) / 2] * 2 for _ in range(UPDATES)]
        np.testing.assert_allclose(mirrored[name], halves, rtol=1e-3, err_msg=name)


def test_a_run_that_splits_its_batches_agrees_with_one_device():
    """Of an agent without noise in its update, since replicas draw their own."""
    mirrored, single = rows(train_mirrored(*RUNS["ppo"]))[-1], rows(run_of("ppo"))[-1]
    assert mirrored["loss/critic"] == pytest.approx(single["loss/critic"], rel=1e-3)


def test_a_mirrored_run_with_noise_and_priorities_resumes_exactly():
    settings = (*fitted("sac"), "buffer=prioritized", "train.env_steps=300", SAVING)
    train_mirrored(*settings, "run_dir=unbroken")
    killed_copy(unbroken := RunDirectory("unbroken"))
    resumed = train_mirrored(*settings)
    assert "Resuming at step 200" in resumed.learner_log.read_text()
    assert result(resumed) == result(unbroken)
