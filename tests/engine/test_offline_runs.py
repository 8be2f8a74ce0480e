"""Whole offline runs, and the datasets that `rlhydra collect` makes for them."""

import signal

import minari
import numpy as np
import pytest
from agent_runs import run_of
from logged_data import d4rl_arrays, episodes, write_npz
from shortcuts import LEAN, Untraced, train_unsaved, train_untraced
from support import cli, configure, fitted, result, rows, status, train

import rlhydra
from rlhydra.datasets.recipes import MixturePart, mixture_parts
from rlhydra.engine.inputs import read_inputs
from rlhydra.engine.learner import Learner
from rlhydra.engine.source_run import SourceRun
from rlhydra.errors import ConfigError, RunDirectoryError
from rlhydra.tools.collecting import collect


def test_without_a_simulator_there_is_still_a_policy_and_a_validation_loss():
    run = train(
        *LEAN, *fitted("td3_bc"), "env.id=none", "compute=local", "dataset.validation_share=0.25"
    )
    assert ["validation/loss/critic" in row for row in rows(run)] == [False, False, True] * 2
    assert "eval/return" not in rows(run)[-1] and "eval/value" in rows(run)[-1]
    assert not run.worker_log(0).exists()
    actions = d4rl_arrays()["actions"]
    action = rlhydra.load_policy(run.path).act([0.1, 0.2])
    assert (actions.min(0) <= action).all() and (action <= actions.max(0)).all()
    assert [status(run.path)[0][key] for key in ("progress", "budget", "env_steps")] == [
        600,
        600,
        0,
    ]


def test_iql_scales_rewards_so_that_the_episodes_returns_span_1000():
    scale = 1000 / np.ptp([episode["rewards"].sum() for episode in episodes()])
    assert run_of("iql").manifest().reward_scale == pytest.approx(scale)
    arrays = d4rl_arrays()
    by_hand = f"dataset.path={write_npz(arrays | {'rewards': arrays['rewards'] * scale})}"
    expected = Untraced(*fitted("iql"), by_hand, "train.reward_scale=1").learn(1)
    assert Untraced(*fitted("iql")).learn(1) == pytest.approx(expected, rel=1e-4)
    zeros = f"dataset.path={write_npz(arrays | {'rewards': np.zeros(112)})}"
    with pytest.raises(ConfigError, match=r"has the return 0, so train\.reward_scale"):
        train(*fitted("iql"), zeros)


def test_validating_more_often_does_not_change_the_weights():
    settings = [*fitted("bc"), "dataset.validation_share=0.25"]
    assert (
        result(train_unsaved(*settings))[0]
        == result(train_unsaved(*settings, "eval.every=100", "run_dir=other"))[0]
    )


def test_a_stop_while_the_behaviour_model_trains_changes_nothing_and_workers_evaluate(monkeypatch):
    settings, pretrain = fitted("brac"), Learner._pretrain
    expected = result(run_of("brac"))
    with monkeypatch.context() as patch:
        patch.setattr(
            Learner,
            "_pretrain",
            lambda *a: (pretrain(*a), signal.raise_signal(signal.SIGTERM))[0],
        )
        assert train_unsaved(*settings, exit_code=128 + signal.SIGTERM).manifest().updates == 0
    assert result(train_unsaved(*settings, "compute=local")) == expected


def test_brac_takes_its_behaviour_model_from_a_bc_run():
    bc = run_of("bc")
    settings = [*fitted("brac"), f"agent.behaviour_run={bc.path}"]
    brac, cloner = Untraced(*settings), SourceRun(str(bc.path), "latest").agent
    assert brac.model.pretraining_updates == 0
    np.testing.assert_equal(brac.agent._behaviour.actor.get_weights(), cloner.actor.get_weights())
    with pytest.raises(ConfigError, match=r"agent.behaviour_hidden=\[16\]"):
        Untraced(*settings, "agent.behaviour_hidden=[8]")


def test_a_larger_budget_goes_on_but_not_on_a_changed_dataset():
    arrays = d4rl_arrays()
    settings = [*fitted("bc"), f"dataset.path={write_npz(arrays)}"]
    run = train_unsaved(*settings, "train.updates=300")
    write_npz(arrays | {"rewards": arrays["rewards"] + 1})
    with pytest.raises(ConfigError, match=r"data\.npz: has changed since"):
        train_unsaved(*settings)
    assert run.manifest().status == "finished"
    write_npz(arrays)
    assert result(train_unsaved(*settings)) == result(run_of("bc"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("agent=bc", "dataset.path: agent=bc needs either"),
        (
            "agent=bc dataset.path=x train.env_steps=5",
            "train.env_steps: an offline run collects nothing",
        ),
        ("env=none", "env=none: is for offline agents"),
    ],
)
def test_online_and_offline_keys_do_not_mix(overrides, message):
    with pytest.raises(ConfigError, match=message):
        train(base=overrides.split())


def test_recipes_floor_their_counts_and_the_last_takes_the_rest():
    assert mixture_parts("eps3", 1004) == [
        MixturePart(200, epsilon=1),
        MixturePart(401),
        MixturePart(403, epsilon=0.3),
    ]
    assert mixture_parts("greedy:0.7, gaussian=0.1:.3", 10) == [
        MixturePart(7, greedy=True),
        MixturePart(3, noise=0.1),
    ]
    for bad, cause in {
        "eps9": "neither one of pure",
        "policy:0.5": "add up to 0.5",
        "eps=2:1": "neither",
    }.items():
        with pytest.raises(ConfigError, match=cause):
            mixture_parts(bad, 10)


def test_a_run_stops_at_its_target_and_minari_opens_what_is_collected_from_a_snapshot(
    monkeypatch, capsys
):
    settings = ["train.target_return=-1e6", "checkpoint.policy_snapshots=true", "eval.every=200"]
    run = train_untraced(*settings)
    assert (run.manifest().env_steps, run.manifest().reached_target) == (400, True)
    assert train_untraced(*settings).manifest().env_steps == 400
    options = [
        "--policy",
        "200",
        "--recipe",
        "uniform:0.5,greedy:0.5",
        "--steps",
        "2e2",
        "--out",
        "sets/mix-v0",
    ]
    assert cli("collect", "run", *options) == 0
    assert "episodes with a mean return" in capsys.readouterr().out
    assert cli("collect", "run", *options) != 0
    assert "is taken" in capsys.readouterr().err

    monkeypatch.setenv("MINARI_DATASETS_PATH", "sets")
    dataset = minari.load_dataset("mix-v0")
    ends = np.cumsum([len(episode) for episode in dataset]).tolist()
    assert dataset.total_steps == 200 and 100 in ends
    policy = rlhydra.load_policy(run.policy / "200")
    for episode, end in zip(dataset, ends, strict=True):
        greedy = [policy.act(observation) for observation in episode.observations[:-1]]
        assert np.allclose(episode.actions, greedy, atol=1e-5) == (end > 100)
        np.testing.assert_allclose(
            episode.rewards, -np.abs(episode.observations[1:]).sum(1), rtol=1e-5
        )
        assert (episode.terminations[-1], episode.truncations[-1]) == (
            episode.rewards[-1] < -4,
            episode.rewards[-1] >= -4,
        )
    offline = read_inputs(configure(*fitted("bc"), "dataset.path=sets/mix-v0"))
    assert len(offline.dataset.training) == 200
    with pytest.raises(RunDirectoryError, match="no policy 300; it has 200, 400, best, latest"):
        collect(run, None, "300", "pure", 10, 0, replay=False)


def test_a_replay_buffer_becomes_a_dataset_oldest_first(tmp_path):
    counter = [
        "env.id=toy_envs:Counter-v0",
        "allow=[unreplayable_env]",
        "env.kwargs.length=7",
        "env.kwargs.terminates=true",
    ]
    run = train_untraced(*counter, "train.env_steps=240", "buffer.capacity=40")
    collect(run, tmp_path / "replay", "latest", "pure", 1, 0, replay=True)
    found = [
        (e.observations[0].tolist(), len(e), e.terminations[-1])
        for e in minari.MinariDataset("replay/data")
    ]
    first, last = (
        [([14, 2], 5, True), ([15, 0], 7, True)],
        [([16, 0], 7, True), ([17, 0], 1, False)],
    )
    assert found == first * 2 + last * 2  # of both environments, and whole across their blocks
