"""Hindsight replay holds an environment's goal functions against its real steps."""

import numpy as np
import pytest
from shortcuts import FEW_UPDATES, agent_for, composed, train_unsaved, untraced, worker_for
from support import collect, fitted

from rlhydra.engine.components import build_buffer
from rlhydra.engine.inputs import read_inputs
from rlhydra.errors import ConfigError

TENFOLD = "env.train_wrappers=[{_target_:goal_envs.Tenfold}]"


def task(name, *settings):
    target = f"env._target_=goal_envs.{name}"
    return (*fitted("dqn"), "env.id=null", target, "buffer=her", *settings)


def relabelled(*settings):
    """Items of a buffer that has taken 400 random steps: place, goal, reward and discount."""
    config = composed(*settings)
    inputs = read_inputs(config)
    buffer = build_buffer(config, inputs.spaces, agent_for(*settings), rewards=inputs.rewards)
    segments = collect(worker_for(*settings), 200, envs=2)
    assert any(segment.reward.any() for segment in segments)
    buffer.add([s.with_reward(inputs.rewards.apply(s.reward)) for s in segments])
    [batch] = buffer.sample(200, np.random.default_rng(0))
    names = ("next_observation0", "observation1", "reward", "discount")
    return [batch[name].ravel() for name in names]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (task("Corridor"), "step terminated, but compute_terminated is false or missing"),
        (task("NeverEnds"), "step terminated, but compute_terminated is false or missing"),
        (task("OneBool", "env.kwargs.ends=false"), "step went on, but compute_terminated is true"),
        (task("OneBool", TENFOLD), "step paid 10 where compute_reward gives 1"),
    ],
    ids=["missing", "false", "true", "tenfold"],
)
def test_goal_functions_that_first_disagree_at_a_success_are_refused_there(settings, message):
    read_inputs(composed(*settings))
    with pytest.raises(ConfigError, match=rf"{message}.*allow=\[goal_functions\]"):
        relabelled(*settings)


@untraced()
def test_a_run_stops_with_the_cure_and_goes_on_once_it_is_allowed():
    settings = task("Corridor", "train.env_steps=300", "eval.every=0", FEW_UPDATES)
    with pytest.raises(ConfigError, match="Give the environment a compute_terminated"):
        train_unsaved(*settings)
    [warning] = train_unsaved(*settings, "allow=[goal_functions]").manifest().warnings
    assert "relabelled steps may be unlike the real ones" in warning


def test_one_bool_for_a_batch_is_asked_for_each_row():
    place, goal, reward, discount = relabelled(*task("OneBool", "train.reward_scale=10"))
    np.testing.assert_array_equal(reward, 10 * (place == goal))
    np.testing.assert_array_equal(discount, place != goal)


@pytest.mark.parametrize("name", ["Corridor", "NeverEnds"])
def test_a_failure_stays_a_termination_under_every_goal(name):
    place, *_, discount = relabelled(*task(name, "env.kwargs.cliff=true", "env.kwargs.ends=false"))
    assert (place == -2).any()
    np.testing.assert_array_equal(discount, place != -2)


@pytest.mark.parametrize("name", ["OnTheEdge", "MovesOn"])
def test_rounding_and_a_goal_that_moves_on_are_no_disagreement(name):
    relabelled(*task(name, "env.kwargs.ends=false"))
