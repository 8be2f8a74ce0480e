"""env.extras, from a step's info to the update.

In test_every_agent.py, they also outlast a kill and travel from a worker process.
"""

import re
from contextlib import closing
from pathlib import Path

import h5py
import minari
import numpy as np
import pytest
from agent_runs import EXTRAS
from logged_data import d4rl_arrays, write_npz
from shortcuts import Untraced, barely_trained
from support import NUMPY, RECURRENT, cli, collect, configure, fitted, train

from rlhydra.engine.inputs import read_inputs
from rlhydra.errors import ConfigError, WorkerError

SAC = ("agent._target_=own_code.SacWithExtras", *EXTRAS)
PPO = (*fitted("ppo"), "agent._target_=own_code.PpoWithExtras", *EXTRAS)
IQL = (*fitted("iql"), "agent._target_=own_code.IqlWithExtras", *EXTRAS)
RUN = (*SAC, "train.env_steps=300")


def assert_extras_arrive(*settings):
    trainee = Untraced(*settings)
    with closing(trainee.model):
        logged = trainee.learn(2)
    assert logged["agent/size"] > 0.1
    assert logged["agent/place_error"] == logged["agent/cost_error"] == 0


@pytest.mark.parametrize(
    "settings",
    [
        (*SAC, "buffer=prioritized"),
        (*SAC, "buffer=reverb"),
        (*SAC, *RECURRENT),
        (*SAC, "buffer=her", "env.id=toy_envs:InformingGoal-v0"),
        (*SAC, "env.action_repeat=3", "env.own_process=true"),
        (*PPO, "buffer.epochs=1", "agent.batch_size=50"),
        (*PPO, "buffer.epochs=1", "agent.batch_size=50", *RECURRENT),
    ],
    ids=["priorities", "reverb", "sequences", "her", "repeats", "rollout", "rollout's sequences"],
)
def test_they_reach_the_update_through_every_buffer(settings):
    assert_extras_arrive(*settings)


def test_n_step_returns_have_those_of_their_first_step():
    trainee = Untraced(*SAC, "buffer.n_step=3", "train.num_envs=1")
    [segment] = collect(trainee.worker(), 20)
    trainee.model.add([segment])
    items = trainee.model._buffer.read(np.arange(10))
    np.testing.assert_array_equal(items["extra_sim.place"], segment.next_observation[0][:10])


@pytest.mark.parametrize("source", ["--replay", "--steps=100"])
def test_a_collected_dataset_has_them_for_offline_runs_and_for_minari(source):
    assert cli("collect", barely_trained(*RUN).path, source, "--out=data-v0") == 0
    episode = minari.MinariDataset("data-v0/data")[0]
    np.testing.assert_array_equal(episode.infos["sim"]["place"][1:], episode.observations[1:])
    assert_extras_arrive(*IQL, "dataset.path=data-v0")
    if source == "--replay":
        assert_extras_arrive(*SAC, "dataset.path=data-v0", "dataset.share=0.5")
        with pytest.raises(
            ConfigError, match=r"lacks word of env\.extras; its infos have a\.b, co"
        ):
            read_inputs(configure(*IQL, "dataset.path=data-v0", "env.extras=[word]"))


def test_an_inherited_replay_brings_them_or_is_refused():
    inherits = (f"init.run={barely_trained(*RUN).path}", "init.replay=true")
    assert_extras_arrive(*SAC, *inherits, "env.extras=[a/b,cost,sim.place]")
    plain = barely_trained(*RUN, "agent._target_=rlhydra.agents.sac.Sac", "env.extras=[cost]")
    with pytest.raises(ConfigError, match=r"have no such sim\.place as env\.extras gives"):
        Untraced(*SAC, *inherits, f"init.run={plain.path}")


def logged_with_infos():
    arrays = d4rl_arrays()
    place = arrays["next_observations"]
    return arrays | {"infos/sim/place": place, "cost": place[:, 0], "infos/a/b": place[:, 0] < 99}


@pytest.mark.parametrize("kind", ["npz", "hdf5"])
def test_a_flat_dataset_has_them_under_infos_or_by_their_names(kind):
    if kind == "npz":
        write_npz(logged_with_infos(), "data.npz")
    else:
        with h5py.File("data.hdf5", "w") as file:
            file.update(logged_with_infos())
    assert_extras_arrive(*IQL, f"dataset.path=data.{kind}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda cost: cost[:, None], "its info cost has the shape (1,), the environment's ()"),
        (lambda cost: cost[1:], "has unequal lengths"),
        (lambda cost: cost * np.nan, "the infos cost hold NaN or infinity in row 0"),
    ],
)
def test_a_dataset_whose_infos_do_not_fit_is_refused(change, message):
    arrays = logged_with_infos()
    write_npz(arrays | {"cost": change(arrays["cost"])}, "data.npz")
    with pytest.raises(ConfigError, match=re.escape(message)):
        read_inputs(configure(*SAC, "dataset.path=data.npz"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("costs", "costs in the info is missing or None; it has cost, sim.place, a/b, word"),
        ("sim", "is a dict; name its keys, such as sim.place"),
        ("word", "is 'up', and not a number"),
        ("cost,cost", "cost already covers cost"),
        ("advantage", "agents and datasets give advantage themselves"),
    ],
)
def test_a_key_that_cannot_be_stored_is_refused_before_the_run(keys, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        train(*NUMPY, *EXTRAS, f"env.extras=[{keys}]")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("missing", "is missing"),
        ("shape", "has the shape (2,), and had ()"),
        ("endless", "is not a fin"),
    ],
)
def test_a_key_that_fails_later_is_named_with_its_step(fault, message):
    expected = f"at step 5 of an episode, cost in the info {message}"
    with pytest.raises(WorkerError, match=re.escape(expected)):
        train(*NUMPY, *EXTRAS, f"env.kwargs.fault={fault}")
