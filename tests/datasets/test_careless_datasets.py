"""Bytes in Minari datasets, d3rlpy's episode ends, integer actions, and datasets that move."""

import json
import shutil
from pathlib import Path

import minari
import numpy as np
import pytest
from careless_runs import env, stored_run
from forked import forked
from logged_data import d4rl_arrays, episodes, write_hdf5, write_minari, write_npz
from minari.serialization import serialize_space
from shortcuts import Untraced, train_unsaved
from support import cli, configure, fitted, make_env, result, tiny_sweep, train, unbroken

import rlhydra
from rlhydra.engine.inputs import read_inputs
from rlhydra.errors import ConfigError
from rlhydra.seeding import draw_seed, stream

QUICK = ("agent.learning_rate=3e-2", "train.updates=200")
NO_ENV = ("env=none", "env.id=none")


def selected(path, *settings):
    untried = (f"dataset.path={path}", "env.replayable=false")
    return read_inputs(configure(*fitted("bc"), *untried, *settings)).dataset


def stays(observation):
    return [0, 5]


def is_not_asked(observation):
    pytest.fail("it played")


def collect_with(function, task):
    script = f"--function={__name__}.{function.__name__}"
    return cli("collect", "env=gym", *task, script, "--steps=12", "--out=data-v0")


@pytest.mark.parametrize("shape", [[3], [84, 84, 4], [7, 7, 3], [10, 10, 1], [32, 40], [4, 36, 36]])
def test_collected_bytes_come_back_exactly_here_and_in_minari(shape):
    task = env("Bytes", shape=shape)
    assert collect_with(stays, task) == 0
    game, theirs = make_env(configure(*task).env), minari.MinariDataset("data-v0/data")
    expected = [game.reset(seed=draw_seed(stream(0, "collection", 0)) & ~1)[0]]
    expected += [game.step(action)[0] for action in theirs[0].actions]
    assert theirs.total_steps == 12
    np.testing.assert_array_equal(theirs[0].observations, expected)
    ours = selected("data-v0", *task).table.observation[0]
    np.testing.assert_array_equal(ours[: len(expected)], expected)


def test_bytes_that_a_policy_has_collected_are_trained_on():
    assert cli("collect", stored_run("prioritized_pixels").path, "--steps=12", "--out=data-v0") == 0
    cloning = Untraced(*fitted("bc"), *NO_ENV, "dataset.path=data-v0")
    assert cloning.inputs.spaces.leaves[0].is_image and cloning.learn(2)["updates"] == 2


def test_bytes_that_minari_could_not_read_are_refused_before_playing(capsys):
    assert collect_with(is_not_asked, env("Bytes", shape=[32, 32, 1])) == 2
    assert "Minari reads bytes of the shape (32, 32, 1) as pictures" in capsys.readouterr().err
    assert not Path("data-v0").exists()


def test_raw_images_as_an_earlier_minari_stored_them_are_read():
    task, [logged] = env("Bytes", shape=[40, 40, 3]), episodes([4])
    logged["observations"] = np.random.default_rng(0).integers(256, size=(5, 40, 40, 3), dtype="u1")
    file = Path(write_minari([logged]), "data/metadata.json")
    space = serialize_space(make_env(configure(*task).env).observation_space)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"observation_space": space}))
    found = selected(file.parent, *task).table.observation[0]
    np.testing.assert_array_equal(found, logged["observations"])


@pytest.mark.parametrize("write", [write_hdf5, write_npz])
def test_episode_terminals_end_episodes_short_of_the_time_limit(write):
    at = np.arange(3 * 199)
    arrays = {"observations": np.c_[at // 199, at % 199], "actions": np.zeros((len(at), 2))}
    arrays |= {"rewards": 0 * at, "terminals": 0 * at, "episode_terminals": at % 199 == 198}
    data = selected(write(arrays), "env.kwargs.max_episode_steps=200")
    [now], [then] = data.table.observation, data.table.next_observations(data.training)
    assert len(then) == 3 * 198 and (then - now[data.training] == [0, 1]).all()


def test_integer_actions_are_discrete_and_are_cloned():
    arrays = d4rl_arrays(episodes([200] * 4))
    arrays["actions"] = 2 * (arrays["observations"][:, 0] > 0)
    data = (*NO_ENV, f"dataset.path={write_npz(arrays)}")
    policy = rlhydra.load_policy(train(*fitted("bc"), *data, *QUICK).path)
    assert policy.spaces.action.count == 3
    assert [policy.act(observation) for observation in ([1, 0], [-1, 0])] == [2, 0]
    with pytest.raises(ConfigError, match="has discrete actions, which agent=iql cannot serve"):
        read_inputs(configure(*fitted("iql"), *data))
    forced = selected("data.npz", *NO_ENV, "dataset.discrete_actions=false")
    assert forced.spaces.action.kind == "continuous"


def test_a_dataset_may_move_but_not_be_exchanged():
    train_unsaved(*fitted("bc"), f"dataset.path={write_npz(d4rl_arrays())}", "train.updates=300")
    other = write_npz(d4rl_arrays(episodes([9, 9])), "other.npz")
    with pytest.raises(ConfigError, match="or is another"):  # though there is nothing left to do
        train(*fitted("bc"), f"dataset.path={other}", "train.updates=300")
    run = train_unsaved(*fitted("bc"), f"dataset.path={shutil.move('data.npz', 'moved.npz')}")
    assert result(run) == result(unbroken(*fitted("bc")))


def test_a_search_without_an_environment_is_refused_beforehand():
    space = ("hydra/sweeper=tune", "agent.learning_rate=interval(0.001,0.01)")
    done = forked(*tiny_sweep(*fitted("bc"), *NO_ENV, *space))
    assert done.returncode == 2 and "env=none: a search scores its trials" in done.stderr
    assert not Path("sweep").exists()
