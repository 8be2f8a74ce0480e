"""A careless environment gives the right number, or is told what is wrong with it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from careless_runs import env, killed_and_resumed, warnings_of
from shortcuts import train_unsaved
from support import (
    AGENTS,
    NUMPY,
    cli,
    collect,
    configure,
    fitted,
    make_env,
    make_worker,
    result,
    rows,
    strays,
    tiny,
    train,
    unbroken,
)
from undrawn import undrawn

import rlhydra
from rlhydra.building.agent import build_agent
from rlhydra.envs.probe import inspect_env
from rlhydra.errors import ConfigError, EnvError

SHORT = "train.env_steps=120"
CLIP = "{_target_:gymnasium.wrappers.ClipReward,min_reward:-1,max_reward:1}"
LIVES = f"[{CLIP},{{_target_:careless_envs.EpisodicLife}}]"
OUR_LIVES = f"[{CLIP},{{_target_:rlhydra.envs.suites.atari.EpisodeForEachLife}}]"


def test_a_board_of_ones_is_learned_exactly_as_one_of_255s():
    settings = (*fitted("dqn"), "agent.learning_rate=3e-3", "agent.gamma=0", "eval.every=0")
    ones, full = (
        train_unsaved(*settings, *env("Board", high=h), f"run_dir=up{h}") for h in (1, 255)
    )
    assert result(ones) == result(full) and ones.manifest().eval_return == 10


@pytest.mark.parametrize("mark", [0.9, 300, -1])
def test_values_that_bytes_cannot_hold_are_refused(mark):
    with pytest.raises(EnvError, match="which its space's uint8 cannot hold"):
        warnings_of(*fitted("dqn"), *env("Board", mark=mark))


@pytest.mark.parametrize(
    ("shape", "key", "expected"),
    [
        ([12, 8, 8], "seed=0", "8x8 pixels with 12"),
        ([6, 5, 5], "seed=0", "5x5 pixels with 6"),
        ([8, 8, 12], "seed=0", "8x8 pixels with 12"),
        ([12, 8, 8], "network.image_layout=channels_last", "12x8 pixels with 8"),
        ([20, 10, 8], "network.image_layout=channels_first", "10x8 pixels with 20"),
        ([12, 8, 8], "env.plain_bytes=true", "12x8 pixels with 8"),
    ],
)
def test_planes_are_convolved_over_the_board_and_the_layout_is_said(shape, key, expected):
    settings = (*fitted("dqn"), *env("Board", shape=shape), key)
    spaces, _, [notice], _ = inspect_env(config := configure(*settings, "env.replayable=false"))
    assert f"is convolved as {expected} channels" in notice
    kernel = build_agent(config, spaces).critics[0].variables[0]
    assert kernel.shape[2] == int(expected.split()[-1])


def test_training_wrappers_leave_the_score_alone():
    run = train(*NUMPY, *env("Lives"), f"env.train_wrappers={OUR_LIVES}", "train.env_steps=200")
    last = rows(run)[-1]
    assert (last["eval/return"], last["train/return"], last["train/raw_return"]) == (210, 10, 210)
    assert "eval/raw_return" not in last and not run.manifest().warnings


@undrawn
def test_wrappers_that_may_change_the_score_are_warned_of_down_to_the_report(capsys):
    task = (*env("Lives"), f"env.wrappers={OUR_LIVES}")
    run = train(*NUMPY, *task, SHORT, "allow=[wrapped_score]")
    assert (rows(run)[-1]["eval/return"], rows(run)[-1]["eval/raw_return"]) == (10, 210)
    [warning] = run.manifest().warnings
    assert "not the environment's own score" in warning and warning in capsys.readouterr().out
    assert cli("report", "run") == 0
    assert "eval/raw_return is" in Path("run/report/report.html").read_text()
    trained, _ = unbroken(), capsys.readouterr()
    assert cli("evaluate", trained.path, *task, "--json") == 0
    assert {one["raw_return"] for one in json.loads(capsys.readouterr().out)["episodes"]} == {210}


@pytest.mark.parametrize(("wrappers", "at"), [(LIVES, 175), (LIVES, 117), (OUR_LIVES, 165)])
def test_a_game_of_several_episodes_is_rebuilt_after_a_kill(wrappers, at):
    settings = (*env("Lives"), f"env.train_wrappers={wrappers}", "train.env_steps=420")
    run = killed_and_resumed(*NUMPY, *settings, at=at)
    assert result(run) == result(unbroken(*NUMPY, *settings)) and not run.manifest().warnings


def test_a_wrapper_for_one_use_may_not_change_the_spaces():
    wrapper = "[{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:2}]"
    with pytest.raises(ConfigError, match=r"env.train_wrappers: evaluation has other spaces"):
        warnings_of(f"env.train_wrappers={wrapper}")


def test_a_wrapper_reaches_the_attributes_of_the_environment_beneath_it():
    settings = ("env.id=null", "env._target_=toy_envs.Drift", "env.action_repeat=2")
    made = make_env(configure(*settings, "env.wrappers=[{_target_:careless_envs.Reaching}]").env)
    assert made.unwrapped.bonus == 37


def test_every_agent_has_the_keys_that_take_the_place_of_normalising_wrappers():
    for name in AGENTS:
        keys = ["observations"] if name == "bc" else ["observations", "rewards"]
        configure(*fitted(name), *(f"agent.normalize_{key}=true" for key in keys))


@pytest.mark.parametrize("since", [0, 30])
def test_noise_from_the_global_generators_gives_one_result_across_a_kill_and_placements(since):
    settings = (*env("GlobalNoise", since=since), "train.num_envs=3", "train.env_steps=420")
    run = killed_and_resumed(*NUMPY, *settings, at=120, then=["compute=local"])
    assert result(run) == result(unbroken(*NUMPY, *settings)) and not run.manifest().warnings


def test_only_an_environment_that_uses_the_global_generators_pays_for_its_own():
    for settings, pays in (((), False), (env("GlobalNoise"), True)):
        worker = make_worker(*NUMPY, *settings, "train.num_envs=1")
        collect(worker, 5, weights=worker._actor.weights())
        assert worker._training.own_randomness == pays


def test_every_instance_draws_the_same_maze_or_is_refused():
    before = np.random.get_state()[1].tolist()
    assert len({make_env(configure(*env("Maze")).env).unwrapped.centre for _ in range(3)}) == 1
    assert np.random.get_state()[1].tolist() == before and not warnings_of(*env("Maze"))
    with pytest.raises(ConfigError, match="generator in its constructor a fixed seed"):
        warnings_of(*env("Maze", own=True))
    [warning] = warnings_of(*env("Maze", own=True), "allow=[unlike_instances]")
    assert warning.startswith("Instances of careless_envs:Maze-v0 differ")


@pytest.mark.parametrize("name", ["SharedWorld", "OnlyOne"])
def test_instances_that_cannot_share_a_process_are_noticed(name):
    with pytest.raises(ConfigError, match=r"env.own_process=true"):
        train(*NUMPY, *env(name))
    assert not Path("run").exists()


def test_such_instances_can_have_processes_of_their_own():
    short = (*NUMPY, SHORT, "eval.episodes=1")
    run = train(*short, *env("OnlyOneOfASharedWorld"), "env.own_process=true")
    assert result(run) == result(unbroken(*short)) and not strays()


@pytest.mark.parametrize(
    ("fault", "message"), [("raise", "the simulator broke"), ("self-SIGKILL", "killed by SIGKILL")]
)
def test_an_instance_that_fails_in_its_own_process_is_named(fault, message, monkeypatch):
    worker = make_worker(*NUMPY, "env.own_process=true", "train.num_envs=1")
    monkeypatch.setenv("FAULT", f"3:{fault}")
    with pytest.raises(AssertionError, match=message):
        collect(worker, 5)
    worker.close()


def test_an_environment_that_cannot_be_replayed_is_noticed_by_stepping():
    with pytest.raises(ConfigError, match="cannot be replayed"):
        train(*NUMPY, *env("Wearing"), SHORT)
    [warning] = (
        train(*NUMPY, *env("Wearing"), SHORT, "allow=[unreplayable_env]").manifest().warnings
    )
    assert "cannot be replayed" in warning and "from step 1 on" in warning


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (env("Unbounded"), "finite bounds within ±1e+09, but the space is Box(-3.4e+38"),
        (
            ["env.wrappers=[{_target_:gymnasium.wrappers.ClipAction}]"],
            "env.wrappers[0]: gymnasium.wrappers.ClipAction takes the bounds off",
        ),
        (
            ["env.wrappers=[{_target_:gymnasium.wrappers.ResizeObservation,shape:[8,8]}]"],
            "env.wrappers[0]: gymnasium.wrappers.ResizeObservation refuses {'shape': (8, 8)}",
        ),
        *(
            (settings, "is written for the old Gym API")
            for settings in (
                env("NoSeed"),
                env("FourValues"),
                env("FourValues", max_episode_steps=5),
                env("OldSpaces"),
                ["env.id=null", "env._target_=careless_envs.old_class"],
            )
        ),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(settings, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        warnings_of(*settings)


def test_a_wrappers_arguments_may_be_tuples_and_objects():
    resize = "{_target_:gymnasium.wrappers.ResizeObservation,shape:[8,8]}"
    sign = "{_target_:gymnasium.wrappers.TransformReward,func:{_target_:numpy.sign,_partial_:true}}"
    made = make_env(
        configure(*env("Bytes", shape=[9, 9, 3]), f"env.wrappers=[{resize},{sign}]").env
    )
    made.reset(seed=0)
    observation, reward, *_ = made.step(np.float32([0, 0]))
    assert (observation.shape, reward) == ((8, 8, 3), -1)


def test_nested_and_rare_infos_are_logged_and_one_that_never_comes_is_warned_of():
    metrics = ("cost.holding=mean", "crash=sum", "crsh=sum")
    settings = (SHORT, "eval.episodes=9", "allow=[absent_metric]")
    run = train(*NUMPY, *env("Costs"), *(f"env.info_metrics.{m}" for m in metrics), *settings)
    last = rows(run)[-1]
    assert last["eval/cost.holding"] == 2 and 0 < last["eval/crash"] < 1 and last["eval/crsh"] == 0
    [warning] = run.manifest().warnings
    assert "crsh was 0 throughout" in warning


def test_a_sum_that_is_really_0_is_no_cause_for_a_warning():
    run = train(*NUMPY, *env("Costs"), "env.info_metrics.cost.waste=sum", SHORT)
    assert rows(run)[-1]["eval/cost.waste"] == 0 and not run.manifest().warnings


def test_instances_that_are_slow_to_make_are_no_hang():
    slow = ("env.eval_kwargs.seconds=0.6", "eval.episodes=10", "compute.worker_timeout=4")
    run = train(
        *NUMPY, *env("SlowToMake"), *slow, SHORT, "compute=local", "compute.worker_restarts=0"
    )
    assert run.manifest().finished


def test_repeated_actions_count_as_steps():
    settings = ("env.id=toy_envs:Counter-v0", "env.kwargs.length=12", "env.action_repeat=4")
    settings += ("allow=[unreplayable_env]",)  # it counts its episodes
    run = train(
        *NUMPY, *settings, "train.env_steps=400", "train.warmup_steps=200", "logging.every=200"
    )
    last = rows(run)[-1]
    assert (last["env_steps"], last["updates"]) == (400, 200)
    assert (last["eval/return"], last["eval/episode_length"], last["train/return"]) == (12, 12, 12)


def test_a_label_names_the_directory_and_the_task_in_reports():
    run = rlhydra.run(tiny(*NUMPY, "env.label=windy", "run_dir=null", SHORT))
    assert run.path.name.endswith("_numpy_windy")
    assert rlhydra.load_results(run, final=True)["env"].tolist() == ["windy"]
