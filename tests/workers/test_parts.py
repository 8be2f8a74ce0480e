"""A worker's environments, spread over several processes."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from shortcuts import LEAN, composed
from support import NUMPY, RECURRENT, fitted, result, train, unbroken

from rlhydra.building.agent import acting_variables, build_agent
from rlhydra.envs.episodes import EnvState
from rlhydra.envs.probe import probe
from rlhydra.launchers.local import worker_pool
from rlhydra.workers.messages import Collect, Evaluate, Scores
from rlhydra.workers.parts import all_parts, most_parts
from rlhydra.workers.worker import Worker, build_actor

PPO = (*fitted("ppo"), "train.num_envs=5", "eval.num_envs=4")


def answers(config, parts, random=False, whole_episodes=False):
    """Of all processes in turn: the segments of one order, and the returns of six episodes."""
    spaces = probe(config)
    actor, segments, returns = build_actor(config, spaces), [], []
    rng = np.random.default_rng(0)
    weights = [
        (v.numpy() + rng.normal(0, 0.1, v.shape)).astype(v.dtype.name)
        for v in acting_variables(build_agent(config, spaces))
    ]
    for part in all_parts(config, parts):
        worker = Worker(config, spaces, part.process, lambda: None, parts, actor)
        states = [EnvState() for _ in part.of(part.batch(config))]
        count = 2 if whole_episodes else 45
        block = worker.serve(Collect(3, 0, count, whole_episodes, weights, random, states))
        segments += [block] if hasattr(block, "traceback") else block.segments
        scores = worker.serve(Evaluate(list(range(6)), 0, weights))
        assert isinstance(scores, Scores), scores
        returns += [summary["return"] for summary in scores.summaries]
    return segments, sorted(returns)


@pytest.mark.parametrize(
    ("overrides", "how"),
    [
        ((), {}),
        ((), {"whole_episodes": True}),
        (("env.id=toy_envs:DriftByChoice-v0",), {"random": True}),
        ((*RECURRENT, "env.id=toy_envs:DriftByChoice-v0"), {}),
        (("env.id=toy_envs:PixelsByChoice-v0",), {}),
    ],
)
def test_any_number_of_parts_gives_the_steps_and_scores_of_one(overrides, how):
    config = composed(*PPO, *overrides)
    (alone, score), (spread, spread_score) = (answers(config, parts, **how) for parts in (1, 3))
    assert len(score) == 6
    assert score == spread_score
    for one, other in zip(alone, spread, strict=True):
        np.testing.assert_equal(one.steps, other.steps)
        np.testing.assert_equal(one.last_policy_state, other.last_policy_state)


def test_a_run_spreads_itself_over_its_cores_and_goes_on_with_fewer(monkeypatch):
    settings = (*NUMPY, *LEAN, "train.num_envs=7", "train.policy_lag=0", "compute.workers=2")
    monkeypatch.setattr(worker_pool, "usable_memory", lambda: (1e11, "this machine"))
    monkeypatch.setenv("FAULT", "20:self-SIGKILL-once")
    run = train(*settings, "compute=local", "compute.cores=4", "train.stop_at=300")
    assert Path("struck1").exists()
    assert [run.worker_log(index).exists() for index in (3, 4)] == [True, False]
    monkeypatch.delenv("FAULT")
    train(*settings, "compute=local", "compute.cores=1")
    assert result(run)[0] == result(unbroken(*settings))[0]
    assert not run.manifest().warnings
    assert result(run)[1][:3] == result(unbroken(*settings))[1][:3]


@pytest.mark.parametrize(
    ("overrides", "parts"),
    [
        ((), 4),
        (("train.policy_lag=1",), 3),
        (("train.num_envs=2",), 2),
        (("compute.workers=3",), 1),
        (("env.vector=true",), 1),
        (("env.replayable=false",), 1),
        (("allow=[unlike_instances]",), 1),
    ],
)
def test_four_cores_are_used_where_that_changes_nothing(overrides, parts):
    assert most_parts(composed(*PPO, *overrides), cores=4) == parts


class Centred(tf.keras.layers.Layer):
    def __init__(self, spec, rng, share: float):
        super().__init__()
        self.share = share

    def call(self, values):
        return values - self.share * tf.reduce_mean(values, 0)


def test_a_policy_that_mixes_its_rows_is_not_spread():
    settings = (*PPO, "agent.hidden=[]", "+network.torso._target_=test_parts.Centred")
    failure, *_ = answers(composed(*settings, "+network.torso.share=1"), parts=2)[0]
    assert "depends on the observations of the others" in failure.traceback
    assert len(answers(composed(*settings, "+network.torso.share=0"), parts=2)[0]) == 5
