"""What holds for every agent in conf/agent/, and for their variants."""

import signal

import numpy as np
import pytest
from support import (
    AGENTS,
    OFFLINE,
    RECURRENT,
    fitted,
    replayed_return,
    result,
    rows,
    tiny,
    train,
    unbroken,
)
from warm_start import exit_code

from rlhydra.runs.directory import RunDirectory

MARKED = "env.eval_kwargs.evaluation=true"
VARIANTS = {name: fitted(name) for name in AGENTS} | {
    "sac-recurrent": (*fitted("sac"), *RECURRENT),
    "ppo-episodic": (*fitted("ppo"), "train.episodes_per_iteration=4", "agent.batch_size=null"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_killed_and_resumed_equals_unbroken_and_the_saved_policy_is_the_live_one(variant):
    settings = VARIANTS[variant]
    fault = "2:self-SIGKILL@evaluation" if variant in OFFLINE else "170:self-SIGKILL"
    arguments = tiny(*settings, MARKED, "checkpoint.every_seconds=0")
    assert exit_code(*arguments, FAULT=fault) == -signal.SIGKILL
    assert RunDirectory("run").manifest().updates > 0
    run = train(*settings, MARKED)
    assert "Resuming at step" in run.learner_log.read_text()
    assert result(run) == result(unbroken(*settings))
    assert replayed_return(run) == pytest.approx(run.manifest().eval_return, rel=1e-5)


def test_a_recurrent_on_policy_run_outlasts_its_worker_process(monkeypatch):
    settings = (*fitted("ppo"), *RECURRENT)
    expected = result(unbroken(*settings))
    monkeypatch.setenv("FAULT", "170:self-SIGKILL-once")
    run = train(*settings, MARKED, "compute=local")
    assert result(run) == expected
    assert replayed_return(run) == pytest.approx(run.manifest().eval_return, rel=1e-5)


@pytest.mark.parametrize("name", ["sac", ("td3"), ("dqn")])
def test_prioritized_replay_serves(name):
    run = train(*fitted(name), "buffer=prioritized", "train.env_steps=200")
    assert np.isfinite(rows(run)[-1]["loss/critic"])


def train_mirrored(*overrides):
    # In a process of its own, because devices are fixed once TensorFlow has started.
    assert exit_code(*tiny(*overrides, "compute.strategy=mirrored", "compute.replicas=2")) == 0
    return RunDirectory("run")


# Replicas draw their own noise, so only the agents without any agree with one device.
@pytest.mark.parametrize("name", [("dqn"), "ppo"])
def test_two_mirrored_devices_agree_with_one(name):
    mirrored, single = rows(train_mirrored(*fitted(name)))[-1], rows(unbroken(*fitted(name)))[-1]
    assert mirrored["loss/critic"] == pytest.approx(single["loss/critic"], rel=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        (*fitted("sac"), "buffer=prioritized"),
        *((fitted(name)) for name in AGENTS if name not in ("dqn", "ppo", "sac")),
    ],
    ids=lambda settings: settings[0],
)
def test_every_agent_trains_mirrored(settings):
    offline = "train.env_steps=0" in settings
    run = train_mirrored(*settings, "train.updates=100" if offline else "train.env_steps=200")
    assert np.isfinite(rows(run)[-1]["loss/total"])


def test_a_mirrored_run_resumes_exactly():
    train_mirrored(*fitted("sac"), "train.env_steps=200")
    resumed = train_mirrored(*fitted("sac"), "train.env_steps=300")
    train_mirrored(*fitted("sac"), "train.env_steps=300", "run_dir=unbroken")
    assert result(resumed)[0] == result(RunDirectory("unbroken"))[0]
