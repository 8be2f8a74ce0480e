"""Weights and updates that would mean something else are refused, unless `allow` names the risk."""

import re
import shutil

import pytest
from agent_runs import RUNS, run_of
from shortcuts import Traced, Untraced, barely_trained
from support import fitted, unbroken
from test_warm_starts import AS_BC, begun, begun_run

from rlhydra.errors import ConfigError
from rlhydra.runs.directory import RunDirectory

WIDER = "env.wrappers=[{_target_:risky_code.WiderActions}]"
RAW_REWARDS = "agent.normalize_rewards=false"


@pytest.mark.parametrize(
    ("first", "then", "risk", "problem"),
    [
        (None, (WIDER,), "init_actions", "The actions of init.run are"),
        ("bc", (*fitted("ppo"), *AS_BC[:2]), "init_actions", "tanh only in init.run"),
        (None, ("train.reward_scale=4",), "init_rewards", "train.reward_scale was 1.0 and is 4"),
        (
            "td3",
            (*RUNS["td3"], RAW_REWARDS),
            "init_rewards",
            "agent.normalize_rewards was True and is False",
        ),
        (None, ("init.replay=true", "env.kwargs.bonus=9"), "init_rewards", "env.kwargs differs"),
        (
            "iql",
            (*fitted("iql"), "init.parts=[value]", "train.reward_scale=1"),
            "init_rewards",
            "train.reward_scale was",
        ),
        (
            "dqn",
            (*RUNS["dqn"], RAW_REWARDS, "init.policy=best"),
            "init_rewards",
            "agent.normalize_rewards was True and is False",
        ),
    ],
)
def test_weights_that_would_mean_something_else_are_refused(first, then, risk, problem):
    with pytest.raises(ConfigError, match=rf"{re.escape(problem)}.*allow=\[{risk}\]"):
        begun(run_of(first) if first else unbroken(), *then)


def test_a_refused_start_goes_ahead_once_it_is_allowed_and_keeps_the_warning():
    with pytest.raises(ConfigError, match="init_actions"):
        begun_run(unbroken(), WIDER)
    manifest = begun_run(unbroken(), WIDER, "allow=[init_actions]").manifest()
    [warning] = manifest.warnings
    assert manifest.finished and warning.startswith("The actions of init.run are")


def test_an_actor_needs_neither_the_same_rewards_nor_the_same_width_of_floats():
    doubles = "env.wrappers=[{_target_:risky_code.WiderActions,factor:1,dtype:float64}]"
    assert begun(unbroken(), doubles, "train.reward_scale=4", "init.parts=[actor]").warnings == []


def unfinished(status):
    whole = barely_trained("checkpoint.policy_snapshots=true")
    source = RunDirectory(shutil.copytree(whole.path, "source"))
    with source.lock.held(), source.changing() as manifest:
        manifest.status = status
    return source


@pytest.mark.parametrize("status", ["running", "interrupted"])
def test_a_source_that_may_yet_change_is_refused(status):
    with pytest.raises(ConfigError, match=rf"is {status}, not finished.*\[init_unfinished\]"):
        begun(unfinished(status))


def test_a_snapshot_of_an_unfinished_run_is_taken():
    assert begun(unfinished("running"), "init.policy=300").warnings == []


@pytest.mark.parametrize(
    ("agent", "what"),
    [("own_code.CountsInItsLoss", "agent.calls"), ("risky_code.DrawsInNumpy", "np.random")],
)
def test_a_python_value_that_an_update_would_freeze_is_refused(agent, what):
    with pytest.raises(ConfigError, match=rf"{what} changed while.*allow=\[traced_constant\]"):
        Traced(f"agent._target_={agent}")


@pytest.mark.parametrize(
    ("source", "change"),
    [
        (("agent=qrdqn", "agent.quantiles=51"), "agent.highest_return=10"),
        (("agent=rainbow", "agent.noisy=false", "agent.dueling=false"), "agent.highest_return=100"),
    ],
)
def test_outputs_that_fit_but_stand_for_other_values_are_refused(source, change):
    run = barely_trained(*fitted(source[0].removeprefix("agent=")), *source)
    plain = *fitted("rainbow"), "agent.noisy=false", "agent.dueling=false"
    with pytest.raises(ConfigError, match="its outputs stand for other values"):
        Untraced(*plain, change, f"init.run={run.path}")
