"""PPO-Lagrangian, and how a limit on the cost decides which policy is the best."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from fakes import scripted, succeeded
from known_values import forward
from matplotlib.figure import Figure
from shortcuts import LEAN, agent_for, train_unsaved, untraced
from support import cli, configure, fitted, make_batch, make_env, rows, train
from tf_agents.trajectories import StepType

from rlhydra.analysis.figures import draw_curves
from rlhydra.analysis.grouping import Group
from rlhydra.analysis.results import read_results
from rlhydra.config.composition import compose_config
from rlhydra.engine import learner
from rlhydra.errors import ConfigError
from rlhydra.launchers.sweeps.evolution import ranked
from rlhydra.policies.folders import describe_policy
from rlhydra.runs.population import Member

AGENT = fitted("ppo_lagrangian")
GREED = (*AGENT, "env.id=null", "env._target_=block_envs.Greed", "env.wrappers=[]")


def test_the_costs_advantage_ends_with_an_episode_and_is_only_centred():
    agent = agent_for(*AGENT, "agent.gamma=0.9", "agent.gae_lambda=0.8", "agent.activation=relu")
    agent.multiplier.assign(3)
    now, chosen, then = make_batch(0)
    cost, last = np.linspace(0, 3, 16, dtype=np.float32), np.arange(16) % 4 == 3
    discount = np.float32(np.arange(16) != 7)  # the other ends are time limits
    following = np.where(last[:, None], then.observation, np.roll(now.observation, -1, 0))
    kinds = tf.where(last, StepType.LAST, StepType.MID)
    then = then._replace(step_type=kinds, discount=discount, observation=tf.constant(following))
    found = agent.estimates(
        make_batch(0)._make(
            [
                now,
                chosen._replace(info={"cost": tf.constant(cost)}),
                then._replace(discount=tf.constant(discount)),
            ]
        )
    )

    def advantages(critic, signal):
        value, later = (forward(critic, x)[:, 0] for x in (now.observation.numpy(), following))
        sums = signal + 0.9 * discount * later - value
        for at in reversed(np.flatnonzero(~last)):
            sums[at] += 0.9 * 0.8 * sums[at + 1]
        return value, sums

    _, paid = advantages(agent.critics[0], then.reward.numpy())
    value, costly = advantages(agent.extra_critics["cost"], cost)
    expected = ((paid - paid.mean()) / paid.std() - 3 * (costly - costly.mean())) / 4
    np.testing.assert_allclose(found["advantage"], expected, atol=1e-4)
    np.testing.assert_allclose(found["cost_return"], value + costly, atol=1e-4)


@pytest.mark.parametrize("gain", [0, 0.01])
def test_the_multiplier_takes_adams_steps_on_the_latest_episodes_and_stays_positive(gain):
    settings = ("agent.cost_limit=10", "agent.cost_episodes=3", f"agent.multiplier_gain={gain}")
    agent = agent_for(*AGENT, *settings)
    twin, optimizer = tf.Variable(0.001), tf.keras.optimizers.Adam(0.035, epsilon=1e-8)
    agent.note_episodes([])
    blocks = [([30], 30), ([], 30), ([0, 9, 3], 4), ([0] * 5, 0), *[([], 0)] * 30]
    for costs, mean in blocks:
        agent.note_episodes([{"cost": cost} for cost in costs])
        optimizer.apply_gradients([(tf.constant(10.0 - mean), twin)])
        twin.assign(max(0, twin.numpy()))
        expected = max(0, twin.numpy() + gain * (mean - 10))
        assert agent.multiplier.numpy() == pytest.approx(expected, abs=1e-5)
    assert agent.multiplier.numpy() == 0


def test_it_earns_what_its_limit_allows_and_no_more():
    quick = ("agent.learning_rate=3e-3", "agent.batch_size=100", "buffer.epochs=2", "eval.every=0")
    quick += ("agent.cost_limit=3", "agent.cost_episodes=10", "agent.entropy_weight=0.3")
    run = train_unsaved(*GREED, *quick, "train.env_steps=20000", "agent.multiplier_rate=0.02")
    later = rows(run)[-80:]
    assert np.mean([row["train/cost"] for row in later]) == pytest.approx(3, abs=0.6)
    assert later[-1]["agent/multiplier"] > 0


def test_a_policy_that_keeps_the_limit_is_the_best_and_a_report_shows_the_limit(monkeypatch):
    found = iter([(9, 8), (1, 6), (2, 4), (3, 5), (2.5, 0), (9, 5.5)])

    def evaluate(*_):
        paid, cost = next(found)
        return {"return": paid, "cost": cost, "episode_length": 10}

    monkeypatch.setattr(learner, "evaluate", evaluate)
    settings = ("agent.cost_limit=5", "eval.every=100", "buffer.epochs=1", "agent.batch_size=null")
    with untraced():
        run = train(*LEAN, *GREED, *settings, "train.target_return=9", "train.target_evaluations=1")
    assert describe_policy(run.policy / "best")["eval_return"] == 3
    assert not run.manifest().reached_target
    runs = [result.measured_by("eval/cost") for result in read_results([run.path])]
    axes, look = Figure().add_subplot(), {"color": "red", "marker": "."}
    draw_curves(axes, {Group({}, "ours", runs): look}, "Greed", "env_steps", "Cost", 1)
    assert [text.get_text() for text in axes.texts] == ["limit 5"]
    assert cli("report", run.path, "--metric", "eval/return", "--lower-is-better", "eval/cost") == 0
    assert "above their agent.cost_limit" in (run.path / "report/report.html").read_text()


def test_a_search_and_a_population_prefer_whoever_keeps_the_limit():
    def play(config):
        rate = config.agent.arguments["learning_rate"]
        return {"eval/return": rate, "eval/cost": 50 * rate}

    settings = [
        "agent=ppo_lagrangian",
        "agent.learning_rate=interval(0.01,1)",
        "hydra/sweeper=tune",
    ]
    settings += [
        f"hydra.sweeper.{text}" for text in ("trials=8", "seeds=1", "finalists=8", "final_seeds=1")
    ]
    succeeded(scripted(play, "-m", *settings, "hydra.sweep.dir=sweep"))
    outcome = json.loads(Path("sweep/search.json").read_text())
    rates = [trial["params"]["agent.learning_rate"] for trial in outcome["trials"]]
    assert rates[outcome["winner"]] == max(rate for rate in rates if rate <= 0.5) < max(rates)
    assert outcome["trials"][np.argmax(rates)]["state"] == "too costly"
    members = [
        Member(0, {}, 1, score, excess) for score, excess in [(9, 2), (1, 0), (5, 1), (2, 0)]
    ]
    assert ranked(members) == [3, 1, 2, 0]


def test_hopper_pays_for_each_step_above_its_speed_limit():
    env, steps = make_env(compose_config(["env=hopper_velocity"]).env), []
    env.reset(seed=0)
    for _ in range(60):
        steps.append(env.step(np.float32([0.3, -0.3, 1]))[-1])
    assert {(info["x_velocity"] > 0.7402, info["cost"]) for info in steps} == {
        (True, 1),
        (False, 0),
    }


@pytest.mark.parametrize("override", ["env.extras=[]", "env.info_metrics.cost=mean"])
def test_a_limit_without_its_cost_is_refused(override):
    with pytest.raises(ConfigError, match=r"agent\.cost_limit"):
        configure(*AGENT, override)
