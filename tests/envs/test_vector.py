"""env.vector, under each of Gymnasium's autoreset modes."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from PIL import Image
from shortcuts import train_unsaved, train_untraced
from support import (
    NUMPY,
    REPOSITORY,
    cli,
    configure,
    fitted,
    make_env,
    make_worker,
    result,
    rows,
    train,
    unbroken,
)
from vector_envs import MODES

from rlhydra.engine.inputs import read_inputs
from rlhydra.envs.episodes import EnvState
from rlhydra.errors import ConfigError, EnvError
from rlhydra.workers.messages import Block, Collect, Evaluate

LEAN = (*NUMPY, "checkpoint.code=false", "train.env_steps=300", "train.num_envs=3")
ANY_ACTION = ("+agent.traits.masks=true", "agent.traits.actions=[continuous,discrete,composite]")
INFOS = (
    "env.extras=[cost,where.point]",
    "env.info_metrics.cost=mean",
    "env.info_metrics.burnt=sum",
)
VECTOR = ("env.vector=true", "env.id=null")
OTHER_PYTHON = f"env.python={REPOSITORY}/.venv-newest/bin/python"


def single(name):
    return "env.id=null", f"env._target_={name}"


def many(name, mode="NextStep"):
    return (
        *VECTOR,
        "env._target_=vector_envs.of",
        f"env.kwargs.single={name}",
        f"env.kwargs.mode={mode}",
    )


def native(mode="NextStep", name="Fuses"):
    return *VECTOR, f"env._target_=vector_envs.{name}", f"env.kwargs.mode={mode}"


def blocks(settings, counts, envs=3, breaks=False):
    """Of random actions. With `breaks`, a new worker takes each order."""
    states, found, worker = [EnvState() for _ in range(envs)], [], None
    for iteration, count in enumerate(counts):
        if worker and breaks:
            worker.close()
        worker = make_worker(*LEAN, *ANY_ACTION, *settings) if breaks or not worker else worker
        block = worker.serve(Collect(iteration, 0, count, False, None, True, states))
        assert isinstance(block, Block), block.traceback
        assert not block.abandoned_episodes
        for state, segment in zip(states, block.segments, strict=True):
            state.advance(segment)
        found.append(block)
    worker.close()
    return found


def contents(found):
    return [([segment.steps for segment in block.segments], block.summaries) for block in found]


def stream_of(found, row):
    parts = [block.segments[row].steps for block in found]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("vector_envs.Fuse", INFOS),
        ("vector_envs.Gates", ()),
        ("foreign_envs.Nested", ()),
        ("foreign_envs.Walk", ("env.extras=[where.point]",)),
    ],
    ids=["infos", "masks", "nests", "reused arrays"],
)
def test_the_transitions_are_those_of_single_environments_also_across_breaks(mode, name, more):
    expected = contents(blocks((*single(name), *more), [7, 1, 12]))
    for breaks in (False, True):
        np.testing.assert_equal(
            contents(blocks((*many(name, mode), *more), [7, 1, 12], breaks=breaks)), expected
        )


@pytest.mark.parametrize("apart", [False, True])
def test_masks_come_from_the_rows_method_too(apart):
    name = "vector_envs.AskedGates"
    found = blocks((*many(name), f"env.kwargs.apart={apart}"), [9, 9], breaks=True)
    np.testing.assert_equal(contents(found), contents(blocks(single(name), [9, 9])))


@pytest.mark.parametrize("mode", MODES)
def test_a_batch_that_resets_itself_gives_only_real_steps_and_true_final_observations(mode):
    counts = [1, 1, 1, 9, 1, 20]
    found = blocks((*native(mode), *INFOS[:2]), counts)
    returns = []
    for row in range(3):
        steps = stream_of(found, row)
        (age, left), (next_age, next_left) = (
            (steps[f"{stem}0"], steps[f"{stem}1"][:, 0])
            for stem in ("observation", "next_observation")
        )
        ended = steps["terminated"] | steps["truncated"]
        assert (next_age == age + 1).all() and (next_left == left - 1).all()
        assert (steps["first"] == (age == 0)).all() and (steps["first"][1:] == ended[:-1]).all()
        assert (steps["terminated"] == (next_left == 0)).all() and steps["truncated"].any()
        np.testing.assert_allclose(steps["reward"], next_left + steps["action"][:, 0], atol=1e-6)
        assert (steps["extra_where.point"] == np.c_[next_left, next_age]).all()
        assert len(age) == sum(counts) or mode == "NextStep"
        returns += [
            part.sum() for part in np.split(steps["reward"], np.flatnonzero(ended) + 1)[:-1]
        ]
    assert sorted(s["return"] for block in found for s in block.summaries) == pytest.approx(
        sorted(returns)
    )
    np.testing.assert_equal(
        contents(blocks((*native(mode), *INFOS[:2]), counts, breaks=True)), contents(found)
    )


@pytest.mark.parametrize(
    "settings", [native(name="SavingFuses"), (*native(), "env.kwargs.fault=global")]
)
def test_so_does_one_that_saves_itself_or_draws_from_the_global_generator(settings):
    found = blocks(settings, [6] * 3, breaks=True)
    np.testing.assert_equal(contents(found), contents(blocks(settings, [6] * 3)))


def test_attributes_that_cannot_change_or_are_plain_objects_are_no_obstacle():
    held = "[np.sign, len, Path(), Fuse(), self.draw, range(2), lambda: 1, types]"
    read_inputs(configure(*LEAN, *native(name="Holding"), f"env.kwargs.held='{held}'"))


@pytest.mark.parametrize("settings", [native(), many("vector_envs.Fuse")], ids=["state", "actions"])
def test_what_a_resume_needs_does_not_grow_and_leaves_out_constants(settings):
    state = EnvState()
    for block in blocks(settings, [40] * 5):
        state.advance(block.segments[0])
        assert sum(map(len, state.actions)) < 5 and len(state.batch) < 3000


def test_gymnasiums_cartpole_gives_the_physics_of_the_single_one():
    found, one = (
        blocks(("env.vector=true", "env.id=CartPole-v1"), [50, 50], breaks=True),
        gymnasium.make("CartPole-v1").unwrapped,
    )
    steps = stream_of(found, 0)
    assert steps["first"].sum() > 2 and len(steps["reward"]) < 100
    for at, action in enumerate(steps["action"]):
        one.reset()
        one.state = steps["observation0"][at]
        observation, reward, terminated, *_ = one.step(action)
        np.testing.assert_allclose(steps["next_observation0"][at], observation, atol=1e-5)
        assert (steps["reward"][at], steps["terminated"][at]) == (reward, terminated)


def test_a_run_has_the_result_of_single_environments():
    more = (*LEAN, "env.info_metrics.cost=sum")
    assert result(train(*more, *many("vector_envs.Fuse", "SameStep"))) == result(
        unbroken(*more, *single("vector_envs.Fuse"))
    )


@pytest.mark.parametrize(
    "placed",
    ["compute=local", OTHER_PYTHON, "env.own_process=true"],
    ids=["worker", "python", "process"],
)
def test_weights_are_equal_across_placements_and_a_pause(placed):
    settings = (*LEAN, *native(), "compute.workers=2")
    train(*settings, placed, "train.stop_at=170")
    manifest = train(*settings, placed).manifest()
    assert manifest.weights_sha256 == unbroken(*settings).manifest().weights_sha256
    assert not manifest.warnings and 300 <= manifest.env_steps < 306


@pytest.mark.parametrize(
    "agent",
    [
        (*fitted("ppo"), "agent.recurrent=true", "agent.memory_size=4", "agent.sequence_length=4"),
        ("buffer.n_step=3", "agent.normalize_rewards=true", "train.steps_per_iteration=2"),
    ],
    ids=["recurrent rollouts", "n-step replay"],
)
def test_real_agents_resume_exactly_though_their_rows_differ_in_length(agent):
    settings = (*agent, *native(), "train.env_steps=240")
    train_unsaved(*settings, "train.stop_at=140")
    expected = train_unsaved(*settings, "run_dir=whole").manifest().weights_sha256
    assert train_unsaved(*settings).manifest().weights_sha256 == expected


def test_evaluation_plays_each_seeded_episode_once_however_short_the_others_are():
    def lengths(settings):
        with closing(make_worker(*LEAN, *settings, "eval.num_envs=4")) as worker:
            scores = worker.serve(Evaluate(list(range(9)), 0, [np.zeros((2, 1)), np.zeros(1)]))
        return [summary["episode_length"] for summary in scores.summaries]

    assert lengths(many("vector_envs.Fuse")) == (expected := lengths(single("vector_envs.Fuse")))
    assert len(expected) == 9 and len(set(expected)) > 2


def test_a_training_wrapper_changes_rewards_but_no_score():
    add_one = "{_target_:numpy.add,_partial_:true,_args_:[1]}"
    bonus = f"{{_target_:gymnasium.wrappers.vector.TransformReward,func:{add_one}}}"
    [row] = rows(
        train(
            *LEAN, *native(), f"env.train_wrappers=[{bonus}]", "logging.every=900", "eval.every=0"
        )
    )
    assert row["train/return"] == pytest.approx(
        row["train/raw_return"] + row["train/episode_length"]
    )
    assert "eval/raw_return" not in row


def test_goal_functions_are_found_in_the_rows():
    name = "toy_envs.InformingGoal"
    run = train_untraced(*many(name), "buffer=her", "train.env_steps=240")
    assert run.manifest().finished and not run.manifest().warnings


def test_a_run_is_evaluated_filmed_and_collected():
    run = train_untraced(
        *fitted("dqn"), "env.id=CartPole-v1", "env.vector=true", "train.env_steps=240"
    )
    assert cli("evaluate", run.path, "--episodes=1", "--video=pole.gif") == 0
    with Image.open("pole.gif") as video:
        assert video.size == (600, 400)
    assert cli("collect", run.path, "--steps=30", "--out=data-v0") == 0
    read_inputs(configure(*fitted("bc"), "env.id=CartPole-v1", "dataset.path=data-v0"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (native(name="HiddenFuses"), "HiddenFuses.integers may hold state.*get_state"),
        ((*VECTOR, "env._target_=vector_envs.planets"), "would play only the first"),
        (native(name="Forgetting"), "cannot be brought back.*get_state"),
        *(
            ((*native(name="Holding"), f"env.kwargs.held='{held}'"), "Holding.helper.held may hold")
            for held in ("iter([1])", "(lambda n: lambda: n)(1)", "np.array([None])", "bytearray()")
        ),
        ((*native("SameStep"), "env.kwargs.fault='late copy'"), "always the next episode's first"),
        ((*many("foreign_envs.Walk"), "env.kwargs.noisy=true"), "not from a global generator"),
        ((*native(), "env.kwargs.declared=sometimes"), "must say how it resets"),
        (
            (*native("SameStep"), "env.kwargs.declared=NextStep"),
            "has final_obs, but autoreset_mode is NextStep",
        ),
        ((*native("NextStep"), "env.kwargs.declared=SameStep"), "ended without info.'final_obs'"),
        ((*native("Disabled"), "env.kwargs.declared=NextStep"), "must only reset the row"),
        ((*native("Disabled"), "env.kwargs.fault='resets all'"), "reset changed rows that"),
        ((*native(), "env.kwargs.fault='one reward'"), r"rewards have the shape \(\)"),
        ((*native(), "env.kwargs.fault='no number'"), "the reward at step 3 of an episode is nan"),
        (
            (*native("SameStep"), "env.wrappers=[{_target_:vector_envs.Halving}]"),
            "but not info.'final_obs'",
        ),
        ((*many("vector_envs.Fuse"), "env.extras=[burnt]"), "burnt in the info is missing"),
        ((*many("vector_envs.AskedGates", "SameStep"),), "cannot give the mask"),
        (
            (*many("vector_envs.Fuse"), "env.kwargs.apart=true", "env.kwargs.shared_memory=false"),
            "wastes a step",
        ),
        (
            (
                *native(),
                "env.wrappers=[{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:3}]",
            ),
            "use a VectorWrapper",
        ),
        (
            (
                "env.id=CartPole-v1",
                "env.vector=true",
                "env.wrappers=[{_target_:gymnasium.wrappers.vector.NormalizeObservation}]",
            ),
            "agent.normalize_observations=true",
        ),
        (
            (
                *native(),
                "env.wrappers=[{_target_:gymnasium.wrappers.vector.ClipReward,max_reward:1}]",
            ),
            "wrapped_score",
        ),
        ((*single("foreign_envs.Walk"), "env.vector=true"), "takes no num_envs"),
        (single("vector_envs.Fuses"), "needs num_envs, so set env.vector=true"),
        (
            (*single("vector_envs.Fuses"), "env.kwargs.num_envs=2"),
            "is a vector environment, so set",
        ),
        ((*native(), "env.kwargs.num_envs=2"), "set train.num_envs instead"),
        ((*native(), "env.action_repeat=2"), "env.action_repeat: does not go with"),
        (
            (*native(), "env.curriculum.mode={values:[1],at:[0]}"),
            "env.curriculum: does not go with",
        ),
        ((*native(), "train.episodes_per_iteration=3"), "episodes_per_iteration: does not go with"),
        (
            ("env.id=CartPole-v1", "env.vector=true", OTHER_PYTHON.replace("newest", "oldest")),
            "needs Gymnasium 1.1",
        ),
    ],
)
def test_what_would_give_a_wrong_step_is_named_before_the_run(settings, message):
    with pytest.raises((ConfigError, EnvError), match=message):
        read_inputs(configure(*LEAN, *ANY_ACTION, *settings))


def test_a_simulator_that_cannot_be_saved_may_begin_anew_and_the_run_says_so():
    settings = (*LEAN, *native(name="HiddenFuses"), "allow=[unreplayable_env]")
    [warning] = train(*settings, "train.stop_at=170").manifest().warnings
    assert "is not saved" in warning
    [_, warning] = train(*settings).manifest().warnings
    assert "could not be replayed" in warning


PONG = ("env.vector=true", "env.id=ALE/Pong-v5", "train.num_envs=2")


@pytest.mark.parametrize("mode", MODES[:2])
def test_ataris_vector_environment_is_replayed_exactly_across_its_episodes(mode):
    settings = (
        *PONG,
        f"env.kwargs.autoreset_mode={mode}",
        "env.kwargs.max_num_frames_per_episode=150",
    )
    read_inputs(configure(*fitted("dqn"), *settings))
    found = blocks(settings, [50, 30], envs=2)
    np.testing.assert_equal(
        contents(blocks(settings, [50, 30], envs=2, breaks=True)), contents(found)
    )
    steps = stream_of(found, 0)
    # A stack moves on by one picture at each step, also at an episode's last.
    assert (steps["observation0"][:, 1:] == steps["next_observation0"][:, :-1]).all()
    assert steps["truncated"].sum() >= 2


def test_its_rewards_are_clipped_for_training_as_asked_but_scores_never():
    settings = (*PONG, "env.id=ALE/MsPacman-v5", "env.kwargs.max_num_frames_per_episode=600")
    [block] = blocks(settings, [150], envs=2)
    assert block.segments[0].reward.max() == 1
    assert all(one["raw_return"] == 10 * one["return"] > 0 for one in block.summaries)
    env = make_env(configure(*settings).env, evaluation=True)
    env.reset(seed=0)
    assert max(env.step(3)[1] for _ in range(120)) == 10
    with pytest.raises(ConfigError, match="episodic_life is not supported"):
        make_env(
            configure(
                *fitted("ppo"),
                "env=atari",
                "env.id=null",
                "env.vector=true",
                "env.episodic_life=true",
            ).env
        )


def test_the_manuals_batch_of_1024_is_learned(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "docs/examples")
    settings = "agent=ppo env._target_=point_masses.PointMasses train.warmup_steps=0 eval.every=0"
    settings += " train.num_envs=1024 train.steps_per_iteration=16384 train.env_steps=200000"
    settings += " agent.batch_size=2048 buffer.epochs=4 agent.learning_rate=1e-2 eval.episodes=20"
    # Doing nothing earns under 60, and no policy 150.
    assert train_unsaved(*VECTOR, *settings.split()).manifest().eval_return > 110
