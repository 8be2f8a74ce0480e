"""init: runs that begin from other runs."""

import re
import shutil
import signal

import numpy as np
import pytest
import tensorflow as tf
from agent_runs import MARKED, NORMALIZED, RUNS, run_of
from shortcuts import (
    LEAN,
    Untraced,
    barely_trained,
    train_unsaved,
    train_untraced,
    untraced,
)
from support import TESTS, cli, configure, fitted, make_agent, result, rows, tiny, train, unbroken
from warm_start import exit_code

import rlhydra
from rlhydra.datasets.reading import read_table
from rlhydra.engine.source_run import SourceRun
from rlhydra.errors import ConfigError
from rlhydra.networks.structure import Structure
from rlhydra.runs.directory import RunDirectory

AS_BC = ("agent.activation=relu", "agent.normalize_observations=false", "agent.squash_mean=true")
PIXELS = ("env.id=careless_envs:Bytes-v0", "env.kwargs.shape=[16,16]", "train.env_steps=102")
STOPS = "callbacks.stop._target_=own_code.StopsAtOnce"


def begun(source, *settings):
    """A model that has taken what it takes."""
    return Untraced(*settings, f"init.run={source.path}")


@untraced()
def begun_run(source, *settings):
    """A run that has taken what it takes, and been evaluated, and nothing else."""
    return train_unsaved(*settings, f"init.run={source.path}", STOPS)


def stored(run):
    return SourceRun(str(run.path), "latest")


def weights(networks):
    return [network.get_weights() for network in networks]


@pytest.mark.parametrize(
    "name", ["td3", "sac", "sac-recurrent", "ppo", "xqc", "dqn", "pqn", "iql", "bcq", "brac"]
)
def test_the_same_agent_takes_every_network_and_statistic_but_no_optimiser(name):
    source = run_of(name)
    before, after = stored(source), begun(source, *RUNS[name], "seed=7")
    parts = Structure(after.agent).parts
    for key, part in before.parts.items():
        for old, new in zip(part, parts[key], strict=True):
            pairs = zip(getattr(old, "weights", [old]), getattr(new, "weights", [new]), strict=True)
            assert all(np.array_equal(*pair) for pair in pairs), key
    if hasattr(after.agent, "target_critics"):
        np.testing.assert_equal(weights(after.agent.target_critics), weights(after.agent.critics))
    for key in ("observations", "returns"):
        found, expected = (
            getattr(s, key) for s in (after.model._normalization.statistics, before.statistics)
        )
        assert (found is None) == (expected is None)
        if found:
            np.testing.assert_allclose(
                [*found.mean, *found.variance], [*expected.mean, *expected.variance], rtol=1e-5
            )
    assert int(after.agent.train_step_counter) == 0
    assert (after.source.run, after.source.progress) == (str(source.path), 600)
    assert after.source.weights_sha256 == source.manifest().weights_sha256


@pytest.mark.parametrize(
    ("first", "then", "more"),
    [
        ("bc", "sac", ()),
        ("bc", "ppo", AS_BC),
        ("td3_bc", "td3", ()),
        ("td3_bc", "td3", NORMALIZED[:1]),
        ("iql", "sac", ("init.parts=[actor]",)),
        ("sac", "td3", ()),
    ],
)
def test_another_agent_begins_with_the_same_greedy_policy(first, then, more, caplog):
    source = unbroken() if first == "sac" else run_of(first)
    after = begun(source, *fitted(then), *more)
    assert after.eval_return() == pytest.approx(source.manifest().eval_return, rel=1e-4)
    agents = after.agent, stored(source).agent
    if (first, then) == ("td3_bc", "td3"):
        inputs = tf.random.stateless_normal((2, 9, 2), [0, 0])
        np.testing.assert_allclose(*(agent.critics[1].at(*inputs) for agent in agents), atol=1e-4)
    if (first, then) == ("bc", "sac"):
        spreads = (agent.actor.at(np.zeros((1, 2))).log_scale for agent in agents)
        assert np.abs(np.subtract(*spreads)).max() < 1
        assert "Only what both have is taken" in caplog.text


def test_a_run_begins_its_curve_with_the_snapshot_that_it_is_given():
    source = barely_trained("checkpoint.policy_snapshots=true")
    run = begun_run(source, "init.policy=300")
    [row] = rows(run)
    assert (row["env_steps"], row["updates"]) == (0, 0)
    assert row["eval/return"] == rows(source)[2]["eval/return"]
    assert run.manifest().inputs.source.parts == ["actor"]


def test_some_parts_can_be_chosen():
    agent = begun(unbroken(), "init.parts=[critic]").agent
    np.testing.assert_equal(weights(agent.critics), weights(stored(unbroken()).agent.critics))
    np.testing.assert_equal(weights([agent.actor]), weights([make_agent().actor]))


def test_an_encoder_alone_reaches_every_network_and_its_targets():
    source = barely_trained(*PIXELS, "train.updates_per_step=1", "network.share_encoder=true")
    settings = ("agent=td3", *PIXELS, "agent.hidden=[7]", "seed=3")
    agent = begun(source, *settings, "init.parts=[encoder]").agent
    expected = stored(source).agent.actor.sections()["encoder"].get_weights()
    for network in (agent.actor, agent.target_actor, *agent.critics, *agent.target_critics):
        np.testing.assert_equal(network.sections()["encoder"].get_weights(), expected)
    np.testing.assert_equal(
        *weights(a.actor.sections()["torso"] for a in (agent, make_agent(*settings)))
    )


def test_it_is_exact_across_a_kill_after_its_source_is_gone():
    source = shutil.copytree(run_of("dqn").path, "source")
    settings = (*RUNS["dqn"], f"init.run={source}", "init.replay=true", MARKED, *LEAN)
    expected = result(train_unsaved(*settings, "run_dir=whole"))
    assert exit_code(*tiny(*settings), FAULT="20:self-SIGKILL") == -signal.SIGKILL
    shutil.rmtree(source)
    assert result(train(*settings)) == expected
    assert cli("export", "run", "--out=out") == 0


def replayed(run, out):
    assert cli("collect", run.path, "--replay", f"--out={out}") == 0
    table = read_table(configure(*fitted("bc"), f"dataset.path={out}").dataset, None)
    return np.column_stack([table.observation[0], table.action, table.reward, table.last])[
        table.usable
    ]


def test_replay_comes_whole_into_another_kind_of_buffer_and_warm_up_follows_the_policy():
    source = barely_trained("agent=td3", "buffer.n_step=3", "train.reward_scale=4")
    settings = (
        "agent=td3",
        "buffer=prioritized",
        "agent.exploration_noise=0",
        "train.reward_shift=1",
        "allow=[init_rewards]",
    )
    run = train_untraced(
        *settings,
        f"init.run={source.path}",
        "init.replay=true",
        "train.env_steps=102",
        "train.updates_per_step=1",
    )
    old, new = replayed(source, "old-v0"), replayed(run, "new-v0")
    assert len(old) == run.manifest().inputs.source.replay_steps == 600 and len(new) == 702
    np.testing.assert_allclose(new[:600], old, rtol=1e-5, atol=1e-6)
    policy = rlhydra.load_policy(source.path)
    np.testing.assert_allclose(
        [policy.act(row[:2]) for row in new[600:]], new[600:, 2:4], atol=1e-4
    )
    assert any("rewards in other units" in text for text in run.manifest().warnings)


def test_runs_that_begin_from_their_own_seeds_are_one_group():
    for seed in (0, 1):
        source = RunDirectory(shutil.copytree(unbroken().path, f"first/seed_{seed}"))
        begun_run(source, f"seed={seed}", f"run_dir=second/{seed}")
    assert "init.run" not in rlhydra.load_results("second")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("agent.hidden=[8]",), "shapes [2x16 16 16x4 4], and this run's [2x8 8 8x4 4]"),
        (("network.activation=gelu",), "computes [relu, linear], and this run's [gelu, linear]"),
        (
            ("agent.critics=3",),
            "its critic is 2 of [(4, 16), (16,), (16, 1), (1,)], and this run's 3",
        ),
        (NORMALIZED, "set agent.normalize_observations=false"),
        (("init.parts=[critics]",), "critics is not a part of both. init.run has actor, critic,"),
        (("init.parts=[critic]", "init.policy=best"), "has actor in that policy"),
        (("init.parts=[encoder]",), "the encoder has no weights"),
        (("init.policy=7",), "has no policy 7; it has best, latest"),
        (("env.id=Pendulum-v1",), "observations have the shapes {'observation': (2,)}, and"),
        ((*fitted("ppo"), "init.replay=true"), "has no replay"),
        (("init.run=nowhere",), "nowhere is not a run"),
        (("init.run=null", "init.parts=[actor]"), "init.run: needs a value"),
    ],
)
def test_what_does_not_fit_is_refused(settings, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Untraced(f"init.run={unbroken().path}", *settings)


def test_a_run_of_the_first_release_is_a_source():
    stored_run = TESTS / "stored" / "format1" / "sac_n_step"
    source = RunDirectory(shutil.copytree(stored_run, "source"))
    hidden = str(source.config().agent.arguments["hidden"]).replace(" ", "")
    agent = begun(source, f"agent.hidden={hidden}", "allow=[init_unfinished]").agent
    np.testing.assert_equal(weights(agent.critics), weights(stored(source).agent.critics))
