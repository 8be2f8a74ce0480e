"""`intrinsic`: a learned reward beside an agent."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from shortcuts import LEAN, Traced, Untraced, train_unsaved
from support import REPOSITORY, configure, fitted, result, rows, unbroken

from rlhydra.agents.intrinsic import Intrinsic
from rlhydra.errors import ConfigError

RND = "intrinsic=rnd"


class Counting(Intrinsic):
    """Pays as much as it has had updates, and 1 more."""

    def __init__(self, plan, **keys):
        super().__init__(plan, **keys)
        self.count = tf.Variable(1.0, trainable=False)

    def rewards(self, batch):
        return self.count * tf.ones_like(batch.reward)

    def update(self, batch, step):
        self.count.assign_add(1)


class Summing(Intrinsic):
    def rewards(self, batch):
        return tf.reduce_sum(batch.reward)


COUNTING = ("intrinsic._target_=test_bonus.Counting", "intrinsic.normalize=false")


def dense(network, values):
    weights = [v.numpy() for v in network.variables if "dense" in v.name]
    *hidden, last = zip(weights[::2], weights[1::2], strict=True)
    for kernel, bias in hidden:
        values = np.maximum(values @ kernel + bias, 0)
    return values @ last[0] + last[1]


def test_rnd_pays_its_error_on_the_standardised_next_observation_over_that_of_a_running_sum():
    trainee = Untraced(*fitted("ppo"), RND, "intrinsic.weight=2", "env.kwargs.centre=100")
    bonus, segments = trainee.model._bonus, trainee.collect(45)
    paid, logged = bonus.observe(segments)
    seen = np.array([segment.next_observation[0] for segment in segments], float)
    seen = (seen - seen.mean((0, 1))) / seen.std((0, 1))
    errors = 0.5 * (
        (dense(bonus.module.predictor, seen) - dense(bonus.module.target, seen)) ** 2
    ).sum(2)
    assert all(segment.first.sum() > 1 for segment in segments)  # which the sums run past
    sums = [[row[: at + 1][::-1] @ 0.99 ** np.arange(at + 1) for at in range(45)] for row in errors]
    expected = 2 * errors / np.std(sums)
    gains = [after.reward - before.reward for before, after in zip(segments, paid, strict=True)]
    np.testing.assert_allclose(gains, expected, rtol=2e-3)
    assert logged["intrinsic/bonus"] == pytest.approx((expected.sum(), 90), rel=1e-3)


def test_replay_keeps_raw_rewards_and_gets_the_bonus_as_it_is_at_each_update():
    trainee = Untraced(*fitted("sac"), *COUNTING, "intrinsic.weight=10")
    [segment, other] = trainee.collect(20)
    segment.reward[:] = other.reward[:] = 5
    trainee.model.add([segment, other])
    rewards = []

    def update(batch, step):
        rewards.append(set(batch.reward.numpy()))
        return tf.constant(0.0)

    with mock.patch.object(type(trainee.agent), "update", staticmethod(update)):
        trainee.model.train(3, np.random.default_rng(0))
    assert rewards == [{15}, {25}, {35}]


def test_a_bonus_of_no_weight_changes_no_weight_and_no_score():
    plain = result(unbroken(*LEAN, *fitted("ppo")))
    weights, logged = result(train_unsaved(*fitted("ppo"), RND, "intrinsic.weight=0"))
    assert weights == plain[0]
    assert logged[-1].items() > plain[1][-1].items()
    assert (
        logged[-1]["intrinsic/bonus"]
        == 0
        < logged[-1]["intrinsic/raw"]
        < logged[0]["intrinsic/raw"]
    )


@pytest.mark.parametrize(("weight", "score"), [(0, 0), (1, 1)])
def test_dqn_gets_to_the_end_of_a_chain_only_with_it(weight, score):
    task = ("env.id=null", "env._target_=block_envs.Chain", "train.env_steps=6000", "eval.every=0")
    keys = (
        "epsilon_steps=200",
        "learning_rate=3e-3",
        "target_period=20",
        "batch_size=32",
        "gamma=0.9",
    )
    settings = (*fitted("dqn"), *task, *(f"agent.{key}" for key in keys), "agent.hidden=[32]")
    run = train_unsaved(
        *settings,
        "train.updates_per_step=1",
        "train.compiler=xla",
        RND,
        f"intrinsic.weight={weight}",
    )
    assert rows(run)[-1]["eval/return"] == score


def test_the_manuals_own_bonus_learns_beside_several_agents(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "docs/examples")
    trainee = Traced(*fitted("td3"), "intrinsic._target_=surprise.Surprise")
    assert trainee.learn(300)["loss/intrinsic"] > trainee.learn(50)["loss/intrinsic"]
    team = Untraced(*fitted("dqn"), "env.id=null", "env._target_=team_envs.Relay", RND)
    assert team.model.add(team.collect(1))["intrinsic/raw"][1] == 4  # the late agent has no step


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ((RND, "buffer.n_step=3"), "n_step=1"),
        (("intrinsic.weight=2",), r"intrinsic\._target_: needs a value"),
        ((RND, "intrinsic.wieght=2"), r"did you mean intrinsic\.weight"),
        (("intrinsic._target_=test_bonus.Summing",), "one value for each step"),
        (("intrinsic._target_=numpy.ndim",), "must derive from Intrinsic"),
    ],
)
def test_what_cannot_work_is_refused(overrides, message):
    with pytest.raises(ConfigError, match=message):
        Traced(*overrides)


def test_an_offline_run_takes_none():
    with pytest.raises(ConfigError, match="offline run"):
        configure(*fitted("iql"), RND)
