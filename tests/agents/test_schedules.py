"""train.schedules: every float of every agent, and what is refused."""

import re

import numpy as np
import pytest
from agent_runs import ZIGZAG, run_of, schedule
from known_values import batch_for
from shortcuts import agent_for, buffer_for, composed, train_unsaved, worker_for
from support import (
    AGENTS,
    collect,
    fitted,
    rows,
)

from rlhydra.building.agent import acting_variables
from rlhydra.config.schedules import schedulable
from rlhydra.errors import ConfigError

OWN = ("agent._target_=own_code.Weighted", "+agent.weight=1.0", "+agent.doubled=1.0")


def after_updates(name, agent):
    batch = batch_for(name, agent)
    agent.set_progress(10, 10**9)
    losses = [float(agent.train(batch).loss) for _ in range(3)]
    return losses, [v.numpy() for v in agent.trainable_variables if v.shape.rank]


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_whose_floats_have_all_moved_learns_as_one_that_was_built_with_them(name):
    config = composed(*fitted(name))
    eager = {"policy_delay": 1, "target_period": 1, "actor_warmup": 0, "learn_alpha": False}
    eager |= {"learn_entropy_weight": False, "learning_rate_decay": False}
    common = [f"agent.{k}={v}" for k, v in eager.items() if k in config.agent.arguments]
    common = [*fitted(name), *common, *["agent.noisy=false"] * (name == "rainbow")]  # for epsilon
    ends = {key: 0.01 if "rate" in key else 0.3 for key in schedulable(config)}
    moving = agent_for(*common, *(schedule(k, [0.9, v], [0, 10]) for k, v in ends.items()))
    moving.run_schedules.advance(10)
    built = agent_for(*common, *(f"agent.{key}={value}" for key, value in ends.items()))
    (losses, weights), (expected, wanted) = (after_updates(name, a) for a in (moving, built))
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    for found, target in zip(weights, wanted, strict=True):
        np.testing.assert_allclose(found, target, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "key", "unit"),
    [
        ("td3", "exploration_noise", "env_steps"),
        ("ppo-episodic", "learning_rate", "env_steps"),
        ("iql", "expectile", "updates"),
    ],
)
def test_a_schedule_is_logged(name, key, unit):
    """These runs are also resumed, in test_every_agent.py."""
    places, logged = np.array([(row[unit], row[f"agent/{key}"]) for row in rows(run_of(name))]).T
    assert len(places) > 3
    np.testing.assert_allclose(logged, np.interp(places, ZIGZAG["at"], ZIGZAG["values"]), 1e-6)


def test_workers_explore_with_the_scheduled_noise():
    settings = ("agent=td3", schedule("exploration_noise", [0, 0.1], [0, 10]), "train.num_envs=1")
    agent, actions = agent_for(*settings), []
    for progress in (0, 10):
        agent.run_schedules.advance(progress)
        weights = [variable.numpy() for variable in acting_variables(agent)]
        [segment] = collect(worker_for(*settings), 200, weights=weights)
        actions.append(segment.action - agent.actor.at(segment.observation[0]).numpy())
    assert [noise.std() for noise in actions] == pytest.approx([0, 0.1], abs=0.015)


def test_n_step_returns_follow_a_scheduled_gamma():
    settings = ("buffer.n_step=2", schedule("gamma", [0.9, 0.5], [0, 10]), "train.num_envs=1")
    buffer = buffer_for(*settings, agent=(agent := agent_for(*settings)))
    buffer.add(segments := collect(worker_for(*settings), 2))
    agent.run_schedules.advance(10)
    [batch] = buffer.sample(1, np.random.default_rng(0))
    np.testing.assert_allclose(batch["reward"], segments[0].reward @ [1, 0.5], rtol=1e-6)


def test_a_subclasses_own_float_has_the_configs_value_until_its_schedule_begins():
    run = train_unsaved(
        *OWN, "train.schedules.weight={range:[3,1],at:[300,500]}", "train.env_steps=500"
    )
    assert [row["agent/weight"] for row in rows(run)] == [1, 1, 3, 2, 1]
    assert rows(run)[3]["agent/weight_seen"] == pytest.approx(2.6)  # from steps 300, 320, ... 380


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            [schedule("initial_temperature", [1], [0])],
            "can are gamma, gradient_clipping, learning_rate, reward_scale, target_entropy, tau",
        ),
        ([schedule("target_period", [1], [0])], "agent.target_period cannot be scheduled"),
        ([schedule("gama", [1], [0])], "agent.gama cannot be scheduled"),
        ([schedule("gamma", [0.5, 2], [0, 1])], "gamma: 2 is no value for it"),
        ([schedule("target_entropy", "[null]", [0])], "None is no value for it"),
        ([schedule("tau", [1, 1], [5, 5])], "train.schedules.tau.at: needs step counts that rise"),
        (["train.schedules.tau.values=[1]"], "train.schedules.tau.at: needs a value"),
        ([schedule("gamma", [1], [0]), "buffer=reverb", "buffer.n_step=3"], "buffer=uniform"),
        ([*OWN, schedule("doubled", [1], [0])], "reads agent.doubled only as it is built"),
    ],
)
def test_a_schedule_that_could_not_be_followed_is_refused(overrides, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        agent_for(*overrides)
