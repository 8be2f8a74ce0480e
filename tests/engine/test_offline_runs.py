"""Whole offline runs, and the datasets that `rlhydra collect` makes for them."""

import signal

import minari
import numpy as np
import pytest
import tensorflow as tf
from logged_data import d4rl_arrays, episodes, write_npz
from support import command, fitted, result, rows, status, succeeds, train, unbroken

import rlhydra
from rlhydra.datasets.recipes import MixturePart, mixture_parts
from rlhydra.engine.learner import Learner
from rlhydra.errors import ConfigError, RunDirectoryError
from rlhydra.tools.collecting import collect


def test_without_a_simulator_there_is_still_a_policy_and_a_validation_loss():
    run = train(*fitted("td3_bc"), "env.id=none", "compute=local", "dataset.validation_share=0.25")
    assert ["validation/loss/critic" in row for row in rows(run)] == [False, False, True] * 2
    assert not any(key.startswith("eval/") for row in rows(run) for key in row)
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
    returns = [episode["rewards"].sum() for episode in episodes()]
    run = unbroken(*fitted("iql"))
    assert run.manifest().reward_scale == pytest.approx(1000 / np.ptp(returns))
    arrays = d4rl_arrays()
    arrays["rewards"] = arrays["rewards"].astype(float) * run.manifest().reward_scale
    scaled = train(*fitted("iql"), f"dataset.path={write_npz(arrays)}", "train.reward_scale=1")
    assert rows(scaled)[0]["loss/critic"] == pytest.approx(rows(run)[0]["loss/critic"], rel=1e-4)
    with pytest.raises(
        ConfigError, match=r"every episode has the return 0, so train\.reward_scale"
    ):
        train(
            *fitted("iql"),
            f"dataset.path={write_npz(arrays | {'rewards': np.zeros(112)})}",
            "run_dir=other",
        )


def test_validating_more_often_does_not_change_the_weights():
    settings = [*fitted("bc"), "dataset.validation_share=0.25"]
    assert (
        result(train(*settings))[0]
        == result(train(*settings, "eval.every=100", "run_dir=other"))[0]
    )


def test_a_stop_while_the_behaviour_model_trains_changes_nothing_and_workers_evaluate(monkeypatch):
    settings, pretrain = fitted("brac"), Learner._pretrain
    expected = result(unbroken(*settings))
    with monkeypatch.context() as patch:
        patch.setattr(
            Learner,
            "_pretrain",
            lambda *a: (pretrain(*a), signal.raise_signal(signal.SIGTERM))[0],
        )
        assert train(*settings, exit_code=128 + signal.SIGTERM).manifest().updates == 0
    assert result(train(*settings, "compute=local")) == expected


def test_brac_takes_its_behaviour_model_from_a_bc_run():
    bc = unbroken(*fitted("bc"))
    settings = [*fitted("brac"), f"agent.behaviour_run={bc.path}", "train.updates=1"]
    run = train(*settings)
    assert "Pre-training" not in run.learner_log.read_text()

    def kernels(run, prefix):
        reader = tf.train.load_checkpoint(str(sorted(run.checkpoints.iterdir())[-1] / "agent"))
        names = sorted(
            n
            for n in reader.get_variable_to_shape_map()
            if n.startswith(prefix) and "SLOT" not in n
        )
        return [reader.get_tensor(name).tolist() for name in names]

    assert kernels(run, "agent/_behaviour/actor/") == kernels(bc, "agent/actor/") != []
    with pytest.raises(ConfigError, match=r"agent.behaviour_hidden=\[16\]"):
        train(*settings, "agent.behaviour_hidden=[8]", "run_dir=other")


def test_a_larger_budget_goes_on_but_not_on_a_changed_dataset():
    arrays = d4rl_arrays()
    settings = [*fitted("bc"), f"dataset.path={write_npz(arrays)}"]
    run = train(*settings, "train.updates=300")
    write_npz(arrays | {"rewards": arrays["rewards"] + 1})
    with pytest.raises(ConfigError, match=r"data\.npz: has changed since"):
        train(*settings)
    assert run.manifest().status == "finished"
    write_npz(arrays)
    assert result(train(*settings)) == result(unbroken(*fitted("bc")))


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


def test_a_run_stops_at_its_target_and_minari_opens_what_is_collected_from_a_snapshot(monkeypatch):
    settings = ["train.target_return=-1e6", "checkpoint.policy_snapshots=true", "eval.every=200"]
    run = train(*settings)
    assert (run.manifest().env_steps, run.manifest().reached_target) == (400, True)
    assert train(*settings).manifest().env_steps == 400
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
    assert "episodes with a mean return" in succeeds("collect", "run", *options, module="rlhydra")
    assert "is taken" in command("collect", "run", *options, module="rlhydra").stderr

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
    assert (
        train(*fitted("bc"), "dataset.path=sets/mix-v0", "run_dir=offline").manifest().updates
        == 600
    )
    with pytest.raises(RunDirectoryError, match="no policy 300; it has 200, 400, best, latest"):
        collect(run, None, "300", "pure", 10, 0, replay=False)


def test_a_replay_buffer_becomes_a_dataset_oldest_first(tmp_path):
    counter = [
        "env.id=toy_envs:Counter-v0",
        "allow=[unreplayable_env]",
        "env.kwargs.length=7",
        "env.kwargs.terminates=true",
    ]
    run = train(*counter, "train.env_steps=240", "buffer.capacity=40")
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
