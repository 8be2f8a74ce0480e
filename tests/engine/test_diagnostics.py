"""What a run logs of its gradients, weights, values and actions; and its agent, loaded."""

import math
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from logged_data import d4rl_arrays, write_npz
from support import RECURRENT, configure, fitted, rows, tiny, train, unbroken

import rlhydra
from rlhydra.agents.rollouts import RolloutAgent
from rlhydra.engine.appraisal import Appraisal
from rlhydra.engine.gradients import GradientWatch
from rlhydra.envs.probe import inspect_env
from rlhydra.errors import ConfigError, RunDirectoryError

ONE_PAY = (
    "env.id=planted:OnePay-v0",
    "agent.gamma=0.5",
    "agent.learning_rate=1e-2",
    "eval.every=0",
)


def test_a_gradients_norm_is_taken_before_clipping_for_any_optimiser():
    weights = [tf.Variable([1.0, 1.0]), tf.Variable(1.0)]
    optimizer = tf.keras.optimizers.SGD(1.0, global_clipnorm=1.3)
    watch = GradientWatch({"own": optimizer})
    for scale in (1.0, 3.0):
        gradients = [scale * tf.constant([3.0, 4.0]), scale * tf.constant(12.0)]
        optimizer.apply_gradients(zip(gradients, weights, strict=True))
    assert watch.norms(np.array(watch.read())) == {"gradient_norm/own": (13 + 39, 2)}
    np.testing.assert_allclose(weights[0], [0.4, 0.2], atol=1e-6)


@pytest.mark.parametrize("compiler", ["graph", "xla"])
@pytest.mark.parametrize("name", ["sac", "ppo"])
def test_the_diagnostics_change_no_weight(name, compiler):
    overrides = *fitted(name), f"train.compiler={compiler}", "train.env_steps=300", "eval.every=100"
    watched = train(*overrides)
    with (
        mock.patch("rlhydra.engine.agent_model.optimizers_of", lambda _: {}),
        mock.patch.object(Appraisal, "of", lambda *_: {}),
        mock.patch.object(RolloutAgent, "_log_fit", lambda *_: None),
    ):
        bare = train(*overrides, "run_dir=bare")
    added = rows(watched)[-1].keys() - rows(bare)[-1].keys()
    assert {"eval/value", "eval/entropy"} < added and any("gradient_norm/" in key for key in added)
    assert watched.manifest().weights_sha256 == bare.manifest().weights_sha256


@pytest.mark.parametrize(
    "agent",
    [
        ("agent=td3", "agent.tau=0.1", "train.reward_scale=10"),
        (*fitted("ppo"), "train.env_steps=1000"),  # which normalises its rewards
        (*fitted("ppo"), *RECURRENT, "train.env_steps=1000"),
    ],
)
def test_a_value_stands_beside_the_discounted_return_in_the_environments_units(agent):
    run = train(*agent, *ONE_PAY)
    row = rows(run)[-1]
    assert row["eval/discounted_return"] == 1 + 0.5 * 2
    assert row["eval/value"] == pytest.approx(2, abs=0.15)
    loaded = rlhydra.load_agent("run")
    assert loaded.predicted_return([[0.0]]) == pytest.approx([row["eval/value"]], rel=1e-5)
    squares = sum(np.square(weight).sum() for weight in loaded.actor.trainable_variables)
    assert row["weight_norm/actor"] == pytest.approx(math.sqrt(squares), rel=1e-5)
    if "agent=ppo" in agent:
        assert row["eval/entropy"] == pytest.approx(row["agent/entropy"], abs=0.2)
    else:
        assert "eval/entropy" not in row


def test_the_explained_variance_and_the_actions_at_bounds_are_those_of_the_rollout():
    agent = mock.Mock()
    RolloutAgent._log_fit(agent, tf.constant([1.0, 2, 3, 2]), tf.constant([0.0, 2, 4, 2]))
    assert float(agent.log.call_args[0][1]) == pytest.approx(1 - 0.5 / 2)
    # A standard Gaussian is beyond 0.99 in 32% of its draws.
    run = train(*fitted("ppo"), "train.steps_per_iteration=600", "buffer.epochs=1")
    assert rows(run)[0]["train/actions_at_bounds"] == pytest.approx(0.322, abs=0.04)
    assert rows(run)[0]["critic/explained_variance"] < 0.5


def test_a_loaded_agent_has_its_networks_and_takes_raw_observations():
    run = unbroken("agent.normalize_observations=true", "env.kwargs.centre=50")
    agent, policy = rlhydra.load_agent(run.path), rlhydra.load_policy(run.path)
    observations = 50 + np.random.default_rng(0).normal(size=(4, 2))
    actions = agent.actor.at(observations).mode()
    np.testing.assert_allclose(
        policy.spaces.action.to_env(actions.numpy()),
        [policy.act(x) for x in observations],
        atol=1e-5,
    )
    values = np.mean([critic.at(observations, np.float64(actions)) for critic in agent.critics], 0)
    np.testing.assert_allclose(agent.predicted_return(observations), values, rtol=1e-5)
    with pytest.raises(ValueError, match=r"needs a batch of observations, as \[N, 2\]"):
        agent.predicted_return(observations[0])
    with pytest.raises(RunDirectoryError, match="is not a run"):
        rlhydra.load_agent(".")


def test_an_offline_run_without_an_environment_values_its_dataset():
    overrides = tiny(*fitted("iql"), "train.updates=20", "env=none")
    row = rows(train(base=[text for text in overrides if not text.startswith("env.id")]))[-1]
    assert {"eval/value", "gradient_norm/value", "weight_norm/value"} < row.keys()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("offset:1e9,width:1", r"observation\[1\] of \S+ is about 1e\+09 and varies by 1\. "),
        ("offset:300,width:2e-5", "varies by 2e-05"),
        ("paid:1e9", "The reward of .* set train.reward_shift"),
    ],
)
def test_what_float32_would_destroy_is_refused_before_training(arguments, words):
    with pytest.raises(ConfigError, match=f"{words}.*allow=.lost_in_float32"):
        train("env.id=planted:Extended-v0", f"env.kwargs={{{arguments}}}")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "more",
    [
        ["env.kwargs={offset:1e9,width:1e6}"],
        ["env.kwargs={offset:1,width:1e-9}"],  # a simulator's jitter
        ["env.kwargs={paid:1e9}", "train.reward_shift=-1e9"],
    ],
)
def test_what_float32_holds_well_enough_is_taken(more):
    assert not inspect_env(configure("env.id=planted:Extended-v0", *more)).warnings


def test_a_dataset_that_float32_would_destroy_is_refused():
    arrays = d4rl_arrays()
    for name in {"observations", "next_observations"} & arrays.keys():
        arrays[name] = arrays[name].astype(float) + np.array([0, 1e9])
    write_npz(arrays, "large.npz")
    with pytest.raises(ConfigError, match=r"observation\[1\] is about 1e\+09 throughout"):
        train(*fitted("bc"), "dataset.path=large.npz")
