"""Datasets from another task than the run's, and files that are unclear about time-outs."""

import functools
import json
import re
from pathlib import Path
from unittest import mock

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics, RescaleAction
from logged_data import d4rl_arrays, episodes, write_brac, write_hdf5, write_minari, write_npz
from minari.serialization import serialize_space
from support import NUMPY, cli, configure, fitted, train
from toy_envs import Drift

from rlhydra.engine.inputs import read_inputs
from rlhydra.errors import ConfigError

composed = functools.cache(configure)
PENDULUM = "env.id=Pendulum-v1"
RESCALED = (
    "env.wrappers=[{_target_:gymnasium.wrappers.RescaleAction,min_action:-1.0,max_action:1.0}]"
)


def licensed(login, api_key):
    return Drift()


def stays(observation):
    return [0, 5]


gymnasium.register("Licensed-v0", f"{__name__}:licensed")


def load(path, *settings, agent="iql"):
    own = (*fitted(agent), "train.reward_scale=1", f"dataset.path={path}")
    with mock.patch("rlhydra.envs.probe._in_play", return_value=()):  # only the data is in question
        return read_inputs(composed(*own, *settings))


def made_in(env, **metadata):
    """A Minari dataset with that environment's spec and spaces, as Minari stores them."""
    [logged] = episodes([4])
    logged |= {"observations": np.zeros((5, 3)), "actions": np.full((4, 1), 0.9)}
    folder = write_minari([logged])
    spaces = {k: serialize_space(getattr(env, k)) for k in ("observation_space", "action_space")}
    metadata = {"data_format": "hdf5", "env_spec": env.spec.to_json()} | spaces | metadata
    Path(folder, "data/metadata.json").write_text(json.dumps(metadata))
    return folder


def test_a_dataset_of_rescaled_actions_and_another_gravity_is_refused_by_name():
    path = made_in(RescaleAction(gymnasium.make("Pendulum-v1", g=2), -1.0, 1.0))
    with pytest.raises(ConfigError) as refusal:
        load(path, PENDULUM)
    for words in (
        "the action is Box(-1.0, 1.0, (1,), float32) in the dataset and Box(-2.0, 2.0",
        "env.kwargs.g is 2 in the dataset and 10.0 here",
        "env.wrappers is ['RescaleAction'] in the dataset and [] here",
        "allow=[dataset_mismatch]",
    ):
        assert words in str(refusal.value)
    assert not load(path, PENDULUM, RESCALED, "env.kwargs.g=2", "env.eval_kwargs.g=5").warnings
    [warning] = load(path, PENDULUM, RESCALED, "allow=[dataset_mismatch]").warnings
    assert warning.endswith("environment: env.kwargs.g is 2 in the dataset and 10.0 here.")


def test_what_changes_no_transition_is_no_mismatch():
    env = gymnasium.make("Pendulum-v1", g=10, render_mode="rgb_array", max_episode_steps=50)
    assert not load(made_in(RecordEpisodeStatistics(env)), PENDULUM).warnings


def test_the_environment_that_a_dataset_names_for_evaluation_is_accepted():
    named = gymnasium.make("Pendulum-v1", g=3).spec.to_json()
    path = made_in(gymnasium.make("Pendulum-v1"), eval_env_spec=named)
    assert not load(path, PENDULUM, "env.kwargs.g=3").warnings


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"id": "Pendulum-v0"}, "the environment is Pendulum-v0 in the dataset and Pendulum-v1"),
        ({"max_episode_steps": 50}, "max_episode_steps is 50 in the dataset and 200 here"),
    ],
)
def test_another_version_or_the_limit_of_the_reference_returns_is_a_mismatch(change, words):
    env = gymnasium.make("Pendulum-v1")
    spec = json.dumps(json.loads(env.spec.to_json()) | change)
    with pytest.raises(ConfigError, match=words):
        load(made_in(env, env_spec=spec, ref_min_score=-9, ref_max_score=0), PENDULUM)


def test_a_collected_dataset_knows_its_arguments_and_action_repeat_without_a_spec():
    task = ("env.id=null", "env._target_=toy_envs.Drift")
    made = (*task, "env.action_repeat=2", "env.kwargs.bonus=3")
    train(*NUMPY, *made, "train.env_steps=104", "eval.episodes=1")
    assert cli("collect", "run", f"--function={__name__}.stays", "--steps=12", "--out=data-v0") == 0
    assert not load("data-v0", *made).warnings
    with pytest.raises(ConfigError, match=r"bonus is 3 in .*action_repeat is 2 in the data"):
        load("data-v0", *task)


def test_what_is_collected_or_exported_holds_no_secret_and_is_as_private_as_its_run(monkeypatch):
    monkeypatch.setenv("SIM_TOKEN", "planted0token")
    task = ("env.id=test_dataset_mismatches:Licensed-v0", "env.kwargs.login=${oc.env:SIM_TOKEN}")
    run = train(
        "agent=td3",
        *task,
        "env.kwargs.api_key=planted0key",
        "train.env_steps=102",
        "eval.episodes=1",
    )
    run.path.chmod(0o700)
    assert cli("collect", "run", "--steps=12", "--out=out/data-v0") == 0
    assert cli("export", "run", "--out=out/policy") == 0
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    assert not [path for path in files if b"planted0" in path.read_bytes()]
    assert not [path for path in files if path.stat().st_mode & 0o077]
    assert minari.MinariDataset("out/data-v0/data").env_spec.kwargs["api_key"] == "***"
    monkeypatch.setenv("SIM_TOKEN", "another0token")
    assert not load("out/data-v0", *task, "env.kwargs.api_key=another0key").warnings


def test_actions_that_were_stored_rescaled_are_refused():
    arrays = d4rl_arrays() | dict.fromkeys(("observations", "next_observations"), np.ones((112, 3)))
    path = write_npz(arrays | {"actions": np.linspace(-1, 1, 112)})
    with pytest.raises(ConfigError, match=r"its actions fill \[-1, 1\]"):
        load(path, PENDULUM)
    load(path, PENDULUM, RESCALED)
    load(write_npz(arrays | {"actions": np.linspace(-0.7, 0.7, 112)}), PENDULUM)


def counted(*lengths):
    """Arrays without flags, whose observations are (episode, step); and each episode's last row."""
    now = np.array([(episode, step) for episode, n in enumerate(lengths) for step in range(n)])
    arrays = {"observations": now, "actions": 0.0 * now, "rewards": now[:, 1]}
    return arrays, np.append(now[1:, 1] == 0, True)


def steps_taken(data):
    [now], [then] = data.table.observation, data.table.next_observations(data.training)
    return (then - now[data.training]).tolist()


@pytest.mark.parametrize("write", [write_npz, write_hdf5])
@pytest.mark.parametrize("names", [("terminals", "truncations"), ("terminated", "truncated")])
def test_truncations_are_time_outs(write, names):
    arrays, ends = counted(7, 5, 6)
    data = load(write(arrays | dict(zip(names, (0 * ends, ends), strict=True)))).dataset
    assert steps_taken(data) == [[0, 1]] * 15 and not data.table.terminated.any()


@pytest.mark.parametrize("known", ["marked", "limit", "lengths", "brac"])
def test_terminals_at_every_time_out_are_refused_until_a_key_settles_them(known):
    arrays, ends = counted(6, 3, 6)
    arrays |= {"terminals": ends, "next_observations": arrays["observations"] + [0, 1]}
    if known == "marked":
        arrays["timeouts"] = arrays["observations"][:, 1] == 5
    limit = ["env.kwargs.max_episode_steps=6"] * (known == "limit")
    path = write_brac(arrays) if known == "brac" else write_npz(arrays)
    with pytest.raises(ConfigError, match=r"\(2 rows\).*dataset.timeouts_in_terminals=true"):
        load(path, *limit)
    for answer, rows in (("true", [8]), ("false", [5, 8, 14])):
        table = load(path, *limit, f"dataset.timeouts_in_terminals={answer}").dataset.table
        assert np.flatnonzero(table.terminated).tolist() == rows
        assert np.flatnonzero(table.last).tolist() == [5, 8, 14]


def test_a_termination_that_falls_on_one_of_the_time_outs_stays():
    arrays, ends = counted(6, 6)
    path = write_npz(arrays | {"terminals": np.arange(12) == 5, "timeouts": ends})
    assert np.flatnonzero(load(path).dataset.table.terminated).tolist() == [5]


@pytest.mark.parametrize("task", ["env.kwargs.max_episode_steps=8", "env.id=none"])
def test_time_outs_that_nothing_marks_are_not_guessed(task):
    arrays, ends = counted(6, 6, 6)
    path = write_npz(arrays | {"terminals": 0 * ends})
    with pytest.raises(ConfigError, match=r"join two episodes\. Set dataset\.max_episode_steps"):
        load(path, task)
    assert steps_taken(load(path, task, "dataset.max_episode_steps=6").dataset) == [[0, 1]] * 15
    load(path, task, agent="bc")


def test_the_advice_to_download_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "minari")
    advice = 'pip install "minari[hf]" && minari download D4RL/door/human-v2'
    with pytest.raises(ConfigError, match=re.escape(advice)):
        load("null", "dataset.id=D4RL/door/human-v2")
