"""An environment's settings reach it whole, and what would falsify a score is refused."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest
from careless_runs import stored_run
from gymnasium.spaces import Box, Dict, Discrete
from support import (
    NUMPY,
    cli,
    collect,
    configure,
    fitted,
    make_env,
    make_worker,
    result,
    rows,
    train,
)

from rlhydra.backend.simulators import seed_lazily
from rlhydra.config.env_overrides import with_env_overrides
from rlhydra.config.parsing import to_plain
from rlhydra.engine.inputs import InputChecks
from rlhydra.envs.batch import Instances
from rlhydra.envs.probe import inspect_env, probe, time_limit
from rlhydra.errors import ConfigError
from rlhydra.runs.directory import RunDirectory

PENDULUM = "env.id=Pendulum-v1"
CLIP = "{_target_:gymnasium.wrappers.ClipReward,min_reward:-1,max_reward:1}"
ADD_UP = "{_target_:gymnasium.wrappers.TransformReward,func:{_target_:numpy.sum,_partial_:true}}"


def env(name, *settings):
    return (f"env.id=faulty_envs:{name}-v0", *settings)


def target(name, **kwargs):
    keys = (f"env.kwargs.{key}={value}" for key, value in kwargs.items())
    return ("env.id=null", f"env._target_=faulty_envs.{name}", *keys)


def limit(steps, group="wrappers"):
    return f"env.{group}=[{{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:{steps}}}]"


def episode(config, evaluation=True, levels=None):
    """The summary of an episode of the action 0.8, and the environment beneath all wrappers."""
    envs = Instances(config, probe(config), evaluation)
    envs.open(1)
    envs.begin(0, 0, levels or {})
    while envs.playing[0]:
        envs.step([0], np.full((1, *envs.spaces.action.shape), 0.8))
    return envs.summary(0), envs.instances[0].env.unwrapped


def warnings_of(*settings):
    return inspect_env(configure(*settings)).warnings


def refused(risk, words, *settings):
    """Also checks that the key allows it, and returns the warnings that are then kept."""
    with pytest.raises(ConfigError, match=re.escape(words)) as refusal:
        warnings_of(*settings)
    assert f"allow=[{risk}]" in str(refusal.value)
    return warnings_of(*settings, f"allow=[{risk}]")


NESTED = ("env.kwargs.config.length=5", "env.eval_kwargs.config.split=test")


def test_eval_kwargs_keep_their_siblings_at_every_depth():
    config = configure(*env("Tally", *NESTED))
    summary, made = episode(config)
    assert summary["episode_length"] == 5 and made.config == {"length": 5, "split": "test"}
    assert episode(config, evaluation=False)[1].config == {"length": 5}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], {"length": 5, "split": "test"}),
        (["env.kwargs.config.split=hard"], {"length": 5, "split": "hard"}),
        (["env.eval_kwargs.config={length:3}"], {"length": 3, "split": "test"}),
        (["env.kwargs={config:{length:3}}"], {"length": 3, "split": "test"}),
        (["env.config.length=3"], {"length": 3, "split": "test"}),
    ],
)
def test_the_overrides_of_evaluate_keep_their_siblings(overrides, expected):
    stored = to_plain(configure(*target("Tally"), *NESTED))
    assert episode(with_env_overrides(stored, overrides))[1].config == expected


def test_nested_keys_beside_a_target_join_those_in_kwargs():
    config = configure(*target("Tally"), "+env.config.length=5", "env.kwargs.config.split=a")
    assert config.env.kwargs == {"config": {"length": 5, "split": "a"}}


def test_an_object_of_another_class_takes_none_of_the_old_arguments():
    config = configure(
        *env("Tally", "env.kwargs.config={_target_:builtins.dict,length:5,old:1}"),
        "env.eval_kwargs.config={_target_:collections.OrderedDict,length:3}",
    )
    assert episode(config)[1].config == {"length": 3}


def test_a_curriculum_does_not_overwrite_what_was_set_for_evaluation():
    settings = ("env.curriculum.length={values:[2,4],at:[0,9]}", "env.kwargs.length=2")
    levels, stored = {"length": 4}, to_plain(configure(*settings))
    held_out = configure(*settings, "env.eval_kwargs.length=6")
    typed = with_env_overrides(stored, ["env.kwargs.length=7"])
    cases = [(held_out, False), (with_env_overrides(stored, []), True), (held_out, True)]
    lengths = []
    for config, evaluation in [*cases, (typed, True)]:
        envs = Instances(config, probe(config), evaluation)
        envs.open(1)
        envs.begin(0, 0, levels)
        lengths.append(envs.instances[0].env.unwrapped.length)
    assert lengths == [4, 4, 6, 7]


def test_evaluate_refuses_an_override_that_it_would_ignore():
    with pytest.raises(ConfigError, match=r"use env\.eval_wrappers"):
        with_env_overrides(to_plain(configure()), [f"env.train_wrappers=[{CLIP}]"])


@pytest.mark.parametrize("repeat", [4, 3])
def test_the_infos_of_repeated_steps_all_count(repeat):
    metrics = ("cost=sum", "success=max", "step=mean", "once=last", "part.cost=sum")
    settings = (f"env.action_repeat={repeat}", *(f"env.info_metrics.{m}" for m in metrics))
    summary, _ = episode(configure(*env("Tally", *settings)))
    expected = {"cost": 20, "success": 1, "step": 10.5, "once": 7, "part.cost": 40}
    assert summary == {"return": 20, "episode_length": 20} | expected


def test_a_wrapper_changes_the_info_of_all_repeats():
    settings = ("env.action_repeat=4", "env.wrappers=[{_target_:faulty_envs.Dearer}]")
    assert (
        episode(configure(*env("Tally", *settings, "env.info_metrics.cost=sum")))[0]["cost"] == 200
    )


def test_each_repeat_gets_the_policys_action():
    assert episode(configure(*env("Tally", "env.action_repeat=4")))[1].got == [0.8] * 20


def test_a_wrapper_makes_one_number_of_a_vector_reward_that_is_repeated():
    settings = env("TwoObjectives", "env.action_repeat=4", f"env.wrappers=[{ADD_UP}]")
    run = train(
        *NUMPY, *settings, "train.env_steps=160", "train.warmup_steps=80", "logging.every=80"
    )
    assert rows(run)[-1]["eval/return"] == 60 and not run.manifest().warnings


def test_a_vector_reward_is_refused_with_a_cure_that_works():
    with pytest.raises(ConfigError, match=r"the reward is \[1. 2.\]") as refusal:
        warnings_of(*env("TwoObjectives"))
    cure = str(refusal.value).rpartition(" ")[2]
    assert episode(configure(*env("TwoObjectives", cure)))[0]["return"] == 60
    with pytest.raises(AssertionError, match="A wrapper can weigh"):  # with no trial steps
        collect(make_worker(*NUMPY, *env("TwoObjectives", "train.num_envs=1")), 1)


@pytest.mark.parametrize("named", [target("ShapedChild"), env("ShapedChild")])
def test_lists_become_the_tuples_that_the_environment_asks_for(named):
    kwargs = ("shape=[3,4]", "walls=[[1,2],[2,2]]", "names=[a]", "sizes=[1,2]")
    made = make_env(configure(*named, *(f"env.kwargs.{text}" for text in kwargs)).env).unwrapped
    assert (*made.given, made.sizes) == ((3, 4), [(1, 2), (2, 2)], ("a",), [1, 2])


@pytest.mark.parametrize(
    "settings",
    [
        (PENDULUM, limit(500)),
        (PENDULUM, limit(500, "eval_wrappers")),
        (PENDULUM, limit(125), "env.action_repeat=4"),
        target("wrapped", wrapper="TimeLimit", max_episode_steps=500),
    ],
)
def test_a_time_limit_that_cannot_take_effect_is_refused(settings):
    [warning] = refused("idle_time_limit", "env.kwargs.max_episode_steps=500", *settings)
    assert "ends episodes after 200" in warning


@pytest.mark.parametrize(
    ("settings", "steps", "actions"),
    [
        (["env.kwargs.max_episode_steps=500"], 500, 500),
        ([limit(200)], 200, 200),
        ([limit(10), "env.action_repeat=4"], 40, 10),
    ],
)
def test_a_time_limit_that_takes_effect_is_the_one_that_datasets_get(settings, steps, actions):
    config = configure(PENDULUM, *settings)
    assert not inspect_env(config).warnings
    assert (episode(config)[0]["episode_length"], time_limit(config.env)) == (steps, actions)


@pytest.mark.parametrize(("what", "key"), [("Observation", "observations"), ("Reward", "rewards")])
@pytest.mark.parametrize("place", ["wrappers", "wrapped", "Holder"])
def test_a_normalising_wrapper_is_refused_wherever_it_is(what, key, place):
    listed = (PENDULUM, f"env.wrappers=[{{_target_:gymnasium.wrappers.Normalize{what}}}]")
    settings = listed if place == "wrappers" else target(place, wrapper=f"Normalize{what}")
    with pytest.raises(ConfigError, match=f"set agent.normalize_{key}=true"):
        warnings_of(*settings)
    [warning] = warnings_of(*settings, "allow=[normalizing_wrapper,wrapped_score]")
    assert f"Normalize{what} keeps statistics" in warning


def test_statistics_that_are_frozen_are_accepted():
    assert not warnings_of(*target("frozen"))


def test_draws_from_a_space_repeat_whatever_other_instances_draw():
    def observations(envs):
        segments = collect(
            make_worker(*NUMPY, *env("Slippery"), f"train.num_envs={envs}"), 50, envs=envs
        )
        return [segment.observation[0].tolist() for segment in segments]

    first, second = observations(2)
    assert [first, second] == observations(2) and first != second
    assert not warnings_of(*env("Slippery"))  # which also steps two instances in turns


def test_a_space_that_is_seeded_lazily_draws_as_one_that_is_seeded_at_once():
    for space in (Box(-1, 1, (2,)), Discrete(999), Dict(x=Discrete(999))):
        space.seed(7)
        expected = str([space.sample(), space.sample()])
        seed_lazily(space, 7)
        for own in (copy.deepcopy(space), space):
            assert str([own.sample(), own.sample()]) == expected


def test_an_environment_that_samples_its_action_space_gives_equal_weights():
    settings = env("Slippery", "train.env_steps=160")
    assert result(train(*NUMPY, *settings)) == result(train(*NUMPY, *settings, "run_dir=again"))


def test_an_action_that_is_kept_across_a_reset_is_found_before_training():
    [warning] = refused(
        "unreplayable_env", "such as the last action", *fitted("dqn"), *env("Sticky")
    )
    assert "from step 1 on" in warning
    assert not warnings_of(*fitted("dqn"), *env("Sticky", "env.kwargs.forgets=true"))


def test_a_mask_that_the_agent_cannot_obey_is_refused():
    settings = (*fitted("dqn"), "env.id=Taxi-v4", "agent.traits.masks=false")
    [warning] = refused("ignored_mask", "env.action_masks=false", *settings)
    assert "which agent=dqn ignores" in warning
    assert not warnings_of(*settings, "env.action_masks=false")


def test_a_mask_that_reset_does_not_give_is_refused():
    settings = (*fitted("dqn"), *env("LateMask", "env.kwargs.forgets=true"))
    assert refused("ignored_mask", "into the info of reset", *settings)


@pytest.mark.parametrize("value", [255, 0])
def test_an_image_beyond_its_bounds_is_refused(value):
    settings = env("Brightening", f"env.kwargs.value={value}", "env.kwargs.since=3")
    [warning] = refused("image_bounds", f"It reaches {value},", *settings)
    assert "its bounds of 2 and 5" in warning
    assert not warnings_of(*settings, "env.plain_bytes=true")


@pytest.mark.parametrize(
    ("settings", "risk", "stopped_at"),
    [
        (env("Brightening", "env.kwargs.value=9", "env.kwargs.since=25"), "image_bounds", 40),
        (env("Jackpot", f"env.wrappers=[{CLIP}]", "eval.every=60"), "wrapped_score", 60),
    ],
)
def test_what_shows_later_stops_the_run_which_goes_on_with_the_key(settings, risk, stopped_at):
    settings += ("train.env_steps=120",)
    with pytest.raises(ConfigError, match=re.escape(f"allow=[{risk}]")):
        train(*NUMPY, *settings)
    assert RunDirectory("run").manifest().status == "failed"
    run = train(*NUMPY, *settings, f"allow=[{risk}]")
    assert f"Resuming at step {stopped_at}" in run.learner_log.read_text()
    assert run.manifest().finished and len(run.manifest().warnings) == 1
    InputChecks().check(configure(*settings, limit(500), PENDULUM))  # finished, so it needs no key


def test_a_wrapper_that_changes_the_score_is_refused_before_the_run_has_a_directory():
    with pytest.raises(ConfigError, match=r"Move it to env\.train_wrappers"):
        train(PENDULUM, f"env.wrappers=[{CLIP}]")
    assert not Path("run").exists()
    assert not warnings_of(PENDULUM, f"env.train_wrappers=[{CLIP}]")
    assert not warnings_of(PENDULUM, "env.wrappers=[{_target_:faulty_envs.PaidAtTheEnd}]")


def test_rewards_that_the_target_clips_are_refused():
    settings = target("wrapped", wrapper="ClipReward", min_reward=-1)
    [warning] = refused("wrapped_score", "env.train_wrappers", *settings)
    assert "comes with ClipReward" in warning


def test_a_sum_whose_key_never_comes_is_refused_and_a_late_one_is_not():
    assert not refused(
        "absent_metric", "'cost', 'once'", *env("Tally", "env.info_metrics.cots=sum")
    )
    assert not warnings_of(*env("Tally", "env.info_metrics.once=sum"))


def test_a_sweep_over_allow_is_checked_for_each_value():
    checks, settings = InputChecks(), (PENDULUM, limit(500))
    checks.check(configure(*settings, "allow=[idle_time_limit]"))
    with pytest.raises(ConfigError, match="TimeLimit"):
        checks.check(configure(*settings))


def test_each_episode_of_bipedal_walker_is_the_one_that_a_new_instance_plays():
    assert not warnings_of("env.id=BipedalWalker-v3")


def test_a_secret_reaches_the_environment_but_not_the_name_of_its_task(monkeypatch):
    monkeypatch.setenv("SIM_TOKEN", "first-value")
    config = configure(*target("Tally"), "env.kwargs.config.token=${oc.env:SIM_TOKEN}")
    assert make_env(config.env).config["token"] == "first-value"
    changed = with_env_overrides(to_plain(config), ["env.config.token=second-value"])
    assert make_env(changed.env).config["token"] == "second-value" and changed.env.name == "Tally"


def test_evaluate_refuses_a_time_limit_that_cannot_take_effect(capsys):
    limits = ("env.kwargs.max_episode_steps=5", limit(9, "eval_wrappers"))
    assert cli("evaluate", stored_run("n_step").path, *limits) == 2
    assert "env.kwargs.max_episode_steps=9" in capsys.readouterr().err
