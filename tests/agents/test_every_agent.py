"""What holds for every agent in conf/agent/, and for their variants."""

import re
from pathlib import Path

import numpy as np
import pytest
from agent_runs import MARKED, RUNS, run_of
from careless_runs import killed_and_resumed
from shortcuts import LEAN, Traced, killed_copy, train_unsaved
from support import RECURRENT, fitted, replayed_return, result, rows


@pytest.mark.parametrize("name", RUNS)
def test_the_saved_policy_is_the_live_one(name):
    run = run_of(name)
    assert replayed_return(run) == pytest.approx(run.manifest().eval_return, rel=1e-4)


@pytest.mark.parametrize("name", [name for name in RUNS if name != "td3-informed"])
def test_resumed_equals_unbroken(name):
    run = killed_copy(run_of(name))
    train_unsaved(*RUNS[name])
    assert re.search("Resuming at step [1-5]", run.learner_log.read_text())
    assert result(run) == result(run_of(name))


def test_a_killed_run_goes_on_with_a_worker_process():
    """Layers' state, statistics and a schedule must travel to it, and extras back."""
    run = killed_and_resumed(*RUNS["td3-informed"], *LEAN, at=170, then=["compute=local"])
    assert "Resuming at step 300" in run.learner_log.read_text()
    assert result(run) == result(run_of("td3-informed"))
    assert replayed_return(run) == pytest.approx(run.manifest().eval_return, rel=1e-4)
    last = rows(run)[-1]
    assert last["agent/size"] > 0.1 and last["agent/place_error"] == last["agent/cost_error"] == 0


def test_a_recurrent_on_policy_run_outlasts_its_worker_process(monkeypatch):
    settings = (*fitted("ppo"), *RECURRENT, MARKED, "train.env_steps=400")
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
