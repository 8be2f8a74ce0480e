"""Schedules and published recipes: what they come to."""

import re

import pytest
import tensorflow as tf
from support import NUMPY, configure, fitted, make_agent, train, unbroken

from rlhydra.backend.startup import borrowed_tensorflow, start_tensorflow
from rlhydra.config.changes import check_resumable
from rlhydra.config.composition import compose_config
from rlhydra.config.schedules import decays, scheduled_values
from rlhydra.errors import ConfigError

FALLING = "train.schedules.learning_rate={values:[0.004,0.002],at:[0,100]}"
TO_ZERO = "train.schedules.learning_rate={values:[0.004,0],at:[0,100]}"
ATARI = ("agent=ppo", "env=atari")
XQC = ("experiment=xqc_paper", "env=halfcheetah")


def values_at(progress, *overrides):
    return scheduled_values(compose_config(overrides), progress)


def rates_at(progress, *overrides):
    """As the optimisers of the actor and of the critics have them."""
    agent = make_agent(*overrides)
    agent.run_schedules.advance(progress)
    return [float(o.learning_rate) for o in (agent.actor_optimizer, agent.critic_optimizer)]


def test_a_learning_rate_may_fall_to_zero():
    assert rates_at(75, TO_ZERO) == pytest.approx([0.001, 0.001])
    assert rates_at(100, TO_ZERO) == [0, 0]


@pytest.mark.parametrize(
    ("name", "values"),
    [("learning_rate", "[0,0]"), ("learning_rate", "[1,-1]"), ("gradient_clipping", "[1,0]")],
)
def test_a_schedule_that_would_learn_nothing_is_still_refused(name, values):
    with pytest.raises(ConfigError, match="is no value for it"):
        configure(f"train.schedules.{name}={{values:{values},at:[0,100]}}")


@pytest.mark.parametrize(
    ("name", "more", "actors"),
    [
        ("td3_bc", (), 0.003),
        ("iql", (), 0.003),
        ("rebrac", (), 0.003),
        ("brac", (), 0.003),
        ("td3_bc", ("agent.actor_learning_rate=0.5",), 0.5),
        ("td3_bc", ("train.schedules.actor_learning_rate=null",), 3e-4),
        ("td3_bc", ("train.schedules.actor_learning_rate={values:[1,0],at:[0,200]}",), 0.75),
    ],
)
def test_a_rate_that_defaults_to_a_scheduled_one_moves_with_it(name, more, actors):
    assert rates_at(50, *fitted(name), FALLING, *more) == pytest.approx([actors, 0.003])


def test_a_schedule_passes_along_a_chain_of_defaults_but_not_through_arithmetic():
    brac = ("agent=brac", "dataset.path=x", FALLING)
    chained = values_at(50, *brac, "agent.actor_learning_rate=${agent.critic_learning_rate}")
    assert chained["actor_learning_rate"] == pytest.approx(0.003)
    with pytest.raises(ConfigError, match="actor_learning_rate: is worked out once"):
        compose_config([*brac, "agent.actor_learning_rate='${.learning_rate}5'"])


def test_a_populations_member_moves_both_rates():
    lineage = "++train.schedules.learning_rate={values:[0.004,0.004,0.002],at:[0,99,100]}"
    member = (*fitted("td3_bc"), "++agent.learning_rate=0.004", lineage)
    assert rates_at(99, *member) == pytest.approx([0.004, 0.004])
    assert rates_at(100, *member) == pytest.approx([0.002, 0.002])


def test_ataris_clip_falls_from_the_chosen_value_to_zero_at_the_budget():
    short = (*ATARI, "train.env_steps=2e6")
    assert [values_at(at, *short)["clip"] for at in (0, 10**6, 2 * 10**6)] == [0.1, 0.05, 0]
    assert values_at(10**6, *short, "agent.clip=0.2") == {"clip": 0.1}


@pytest.mark.parametrize("recipe", [ATARI, XQC])
def test_a_schedule_that_ends_at_the_budget_moves_with_a_larger_one(recipe):
    short, long = (compose_config([*recipe, f"train.env_steps={n}"]) for n in ("2e6", "3e6"))
    check_resumable(short, long)
    name = next(iter(long.train.schedules))
    other = compose_config([*recipe, "train.env_steps=3e6", f"train.schedules.{name}.at=[7,3e6]"])
    with pytest.raises(ConfigError, match=f"train.schedules.{name}.at"):
        check_resumable(short, other)


def test_a_run_notes_that_its_decay_was_given_a_larger_budget_but_not_that_it_paused():
    moving = "train.schedules.clip={values:[0.2,0],at:[0,${train.env_steps}]}"
    fixed = "train.schedules.entropy_weight={values:[0.1,0],at:[0,300]}"
    ppo = (*fitted("ppo"), moving, fixed, "train.env_steps=200")
    train(*ppo, "train.stop_at=100")
    assert train(*ppo).manifest().warnings == []
    [note] = train(*ppo, "train.env_steps=300").manifest().warnings
    assert "200 the budget grew, and agent.learning_rate_decay, train.schedules.clip began" in note


@pytest.mark.parametrize(("first", "is_cut"), [(140, False), (130, True)])
def test_an_extended_run_has_the_weights_of_a_longer_one_or_says_why_not(first, is_cut):
    train(*NUMPY, f"train.env_steps={first}")
    extended = train(*NUMPY).manifest()
    assert (extended.weights_sha256 != unbroken(*NUMPY).manifest().weights_sha256) == is_cut
    assert ["cut an iteration short" in note for note in extended.warnings] == [True] * is_cut


def test_prioritized_replay_follows_the_budget_unless_its_weights_are_whole_from_the_start():
    assert decays(configure("buffer=prioritized")) == ["buffer.importance_exponent"]
    assert not decays(configure("buffer=prioritized", "buffer.importance_exponent=1"))


@pytest.mark.parametrize(
    ("more", "updates", "warmup", "gamma"),
    [
        ((), 2, 5000, 0.995),
        (("env.action_repeat=2",), 1, 10_000, 0.99),
        (("env=dmc",), 1, 10_000, 0.99),
        (("env.action_repeat=4", "++env.kwargs.max_episode_steps=200"), 0.5, 20_000, 0.95),
    ],
)
def test_xqcs_recipe_counts_in_actions(more, updates, warmup, gamma):
    config = compose_config([*XQC, *more])
    assert (config.train.updates_per_step, config.train.warmup_steps) == (updates, warmup)
    assert config.agent.arguments["gamma"] == gamma


def test_xqcs_rates_fall_with_each_optimisers_own_steps():
    small = ("experiment=xqc_paper", "agent.critic_hidden=[8]", "agent.learning_rate=1e-3")
    assert rates_at(100, *small) == pytest.approx([1e-3, 1e-3])  # the end of the warm-up
    assert rates_at(600, *small) == pytest.approx([1e-3 - 9e-4 / 3, 1e-4])


def test_rlpd_makes_twenty_updates_for_each_action():
    config = compose_config(["experiment=rlpd", "dataset.path=x", "env.action_repeat=2"])
    assert config.train.updates_per_step == 10


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ((FALLING, "agent.learning_rate=0.1"), "agent.learning_rate=0.1: has no effect"),
        (("network.torso._target_=own_code.whole_torso",), "agent.hidden has no effect"),
        (
            (*fitted("crossq"), "network.critic.torso._target_=own_code.whole_torso"),
            "agent.critic_hidden has no effect",
        ),
    ],
)
def test_a_typed_value_that_would_have_no_effect_is_refused(overrides, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        configure(*overrides)


def test_tf32_is_off_in_a_run_and_the_callers_setting_comes_back():
    settings = tf.config.experimental
    settings.enable_tensor_float_32_execution(True)
    try:
        with borrowed_tensorflow():
            start_tensorflow(1)
            assert not settings.tensor_float_32_execution_enabled()
        assert settings.tensor_float_32_execution_enabled()
    finally:
        settings.enable_tensor_float_32_execution(False)
