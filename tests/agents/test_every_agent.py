"""What holds for every agent in conf/agent/, and for their variants."""

import signal
from pathlib import Path

import numpy as np
import pytest
from agent_runs import MARKED, RUNS, run_of
from shortcuts import Traced, train_unsaved
from support import RECURRENT, fitted, replayed_return, result, tiny, train
from warm_start import exit_code

from rlhydra.runs.directory import RunDirectory

# These are killed in a process of their own, and go on with a worker process. Their layers'
# state, statistics and schedule must travel to it. The others are stopped by a signal.
KILLED = ("sac", "td3")


@pytest.mark.parametrize("name", RUNS)
def test_stopped_and_resumed_equals_unbroken_and_the_saved_policy_is_the_live_one(
    name, monkeypatch
):
    settings = (*RUNS[name], MARKED)
    if name in KILLED:
        arguments = tiny(*settings, "checkpoint.every_seconds=0")
        assert exit_code(*arguments, FAULT="170:self-SIGKILL") == -signal.SIGKILL
        settings += ("compute=local",)
    else:
        offline = "train.env_steps=0" in settings
        with monkeypatch.context() as patch:
            patch.setenv("FAULT", "2:self-SIGUSR2@evaluation" if offline else "170:self-SIGUSR2")
            train_unsaved(*settings, exit_code=128 + signal.SIGUSR2)
    stopped = RunDirectory("run").manifest()
    run = train(*settings)
    assert 0 < stopped.updates < run.manifest().updates
    assert "Resuming at step" in run.learner_log.read_text()
    assert result(run) == result(run_of(name))
    assert replayed_return(run) == pytest.approx(run.manifest().eval_return, rel=1e-4)


def test_a_recurrent_on_policy_run_outlasts_its_worker_process(monkeypatch):
    settings = (*fitted("ppo"), *RECURRENT, MARKED)
    expected = result(train_unsaved(*settings, "run_dir=unbroken"))
    monkeypatch.setenv("FAULT", "170:self-SIGKILL-once")
    assert result(train_unsaved(*settings, "compute=local")) == expected
    assert Path("struck1").exists()


@pytest.mark.parametrize("name", ["sac", "td3", "dqn"])
def test_prioritized_replay_ranks_a_step_by_its_error(name):
    settings = ("buffer=prioritized", "buffer.priority_exponent=1", "train.num_envs=1")
    trainee = Traced(*fitted(name), *settings)
    [segment] = trainee.collect(8)
    segment.reward[:] = rewards = 1000 * np.arange(1, 9)  # beside which all values are small
    trainee.model.add([segment])
    trainee.model.train(10, np.random.default_rng(0))
    np.testing.assert_allclose(trainee.model._buffer._masses.values[:8], rewards, rtol=0.02)
