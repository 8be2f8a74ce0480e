"""The field's suites, really run, and every id that Gymnasium's registry has with them."""

import contextlib
import re
import signal
import sys

import gymnasium
import pytest
import registry
import tallying_agent
from forked import forked_succeeds
from support import NUMPY, cli, make_env, replayed_return, result, rows, train
from warm_start import exit_code

from rlhydra.config.composition import compose_config
from rlhydra.engine.inputs import read_inputs
from rlhydra.errors import ConfigError
from rlhydra.policies.saving import PolicyWriter
from rlhydra.runs.directory import RunDirectory

SMALL = "compute=inprocess eval.episodes=1 agent.batch_size=8 logging.tensorboard=false"
SMALL += " agent.hidden=[16] train.compiler=graph checkpoint.code=false"
ATARI = (
    "env=atari env.game=Breakout env.episodic_life=true env.kwargs.max_num_frames_per_episode=900"
)


def words(text):
    typed = f"{SMALL} run_dir=run {text}".split()
    return list({word.partition("=")[0]: word for word in typed}.values())


@pytest.mark.parametrize(
    ("text", "length"),
    [
        (f"agent=dqn {ATARI} train.warmup_steps=80 train.env_steps=120 buffer.capacity=100", None),
        ("env=dmc env.task=cheetah-run train.warmup_steps=100 train.env_steps=200", 1000),
        ("agent=ppo env=minigrid env.id=MiniGrid-DoorKey-5x5-v0 train.env_steps=64", None),
        (
            "agent=rainbow env=minatar env.game=Seaquest train.warmup_steps=80 train.env_steps=280",
            None,
        ),
        ("agent=ppo env=lunarlander train.env_steps=64", None),
        ("env=fetch env.id=FetchReach-v4 buffer=her train.warmup_steps=60 train.env_steps=70", 50),
    ],
    ids=["atari", "dmc", "minigrid", "minatar", "lunarlander", "fetch"],
)
def test_a_suite_trains_without_a_warning_and_is_filmed(text, length):
    run = train(base=words(text))
    last = rows(run)[-1]
    assert last["updates"] > 0 and not run.manifest().warnings
    assert last["eval/return"] == pytest.approx(replayed_return(run), rel=1e-3)
    assert length in (None, last["eval/episode_length"])
    assert ("mission" in run.learner_log.read_text()) == ("minigrid" in text)
    brief = "env.eval_wrappers=[{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:1}]"
    assert cli("evaluate", "run", brief, "--video=a.gif") == 0


def test_dm_control_trains_from_pixels_in_a_worker_and_is_evaluated(monkeypatch):
    for name in ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    text = "env=dmc_pixels env.action_repeat=50 train.warmup_steps=100 train.env_steps=200"
    forked_succeeds(*words(f"{text} train.updates_per_step=0.02 compute=local"))
    run = RunDirectory("run")
    assert rows(run)[-1]["eval/episode_length"] == 1000 and not run.manifest().warnings
    forked_succeeds("evaluate", "run", module="rlhydra")


def test_tf_agents_own_dm_control_suite_is_still_there():
    from tf_agents.environments import suite_dm_control

    import rlhydra.envs.suites.dmc  # noqa: F401 - for the renderer of this process' other tests

    assert suite_dm_control.load("cartpole", "swingup").reset().is_first()


def test_atari_is_clipped_and_cut_into_lives_in_training_only():
    settings = compose_config(
        ["agent=dqn", "env=atari", "env.game=SpaceInvaders", "env.episodic_life=true"]
    ).env
    seen = []
    for evaluation in (False, True):
        game, rewards, over = make_env(settings, evaluation), [], False
        observation, _ = game.reset(seed=0)
        while not over:
            _, reward, over, _, info = game.step(1)
            rewards.append(reward)
        seen.append((max(rewards) == 1, info["lives"]))
    assert observation.shape == (4, 84, 84) and seen == [(True, 2), (False, 0)]
    assert game.unwrapped.ale.getFloat("repeat_action_probability") == 0.25


def test_an_atari_run_that_is_killed_twice_ends_with_the_unbroken_runs_weights(monkeypatch):
    text = " ".join([*NUMPY, *tallying_agent.KEYS, ATARI])
    text += " train.num_envs=2 train.steps_per_iteration=80 train.warmup_steps=80"
    text += " train.env_steps=480 logging.every=80 callbacks.a._target_=own_code.Killer"
    for at in ("160", "400"):
        assert (
            exit_code(*words(f"{text} checkpoint.every_seconds=0"), KILL_AT=at) == -signal.SIGKILL
        )
    monkeypatch.setattr(
        "rlhydra.envs.probe._in_play", lambda *_, **__: ()
    )  # those two have tried it
    run = train(base=words(text))
    assert run.learner_log.read_text().count("Resuming at step") == 2
    assert result(run) == result(train(base=words(f"{text} run_dir=unbroken")))
    assert not run.manifest().warnings


@pytest.mark.parametrize(
    ("text", "package", "extra"),
    [
        ("env=atari", "ale_py", "atari"),
        ("env=dmc", "dm_control", "dmc"),
        ("env=minigrid env.id=MiniGrid-Empty-5x5-v0", "minigrid", "minigrid"),
        ("env=lunarlander", "Box2D", "box2d"),
        ("env=fetch env.id=FetchReach-v4", "gymnasium_robotics", "fetch"),
    ],
)
def test_without_its_extra_a_preset_says_what_to_install(text, package, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"rlhydra.envs.suites.{extra}", raising=False)
    with pytest.raises(ConfigError, match=re.escape(f'pip install "rlhydra[{extra}]"')):
        read_inputs(compose_config(["agent=ppo", *text.split()]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env=atari env.game=pong", "the nearest are Pong"),
        ("env=dmc env.task=cheetah_run", "the nearest are cheetah-run"),
        ("env=gym env.id=MiniGrid-Empty-5x5-v0", "env=minigrid leaves the mission out"),
    ],
)
def test_a_slip_is_answered_with_what_would_work(text, message):
    with pytest.raises(ConfigError, match=message):
        read_inputs(compose_config(["agent=ppo", *text.split()]))


def test_one_id_of_each_family_in_the_registry_trains_or_is_refused_with_its_cause(monkeypatch):
    monkeypatch.setattr("rlhydra.envs.trial_episodes._STARTS", 3)
    entries = {name: str(gymnasium.spec(name).entry_point) for name in registry.ids()}
    slow = "CarRacing|dm_control/(?!cartpole)"  # drawn at each step; others stand for them
    families = {
        tuple(re.findall(r"[a-z_]+", entry)[:3]): name
        for name, entry in entries.items()
        if "minigrid" not in entry and not re.match(slow, name)
    }
    by_spaces = {}
    for name in families.values():
        with contextlib.suppress(ConfigError):
            spaces = read_inputs(registry.config_for(name, "run")).spaces
            leaves = frozenset((x.dtype, len(x.shape), bool(x.path)) for x in spaces.leaves)
            by_spaces.setdefault((leaves, spaces.action.kind, spaces.mask), []).append(name)
    assert sum(map(len, by_spaces.values())) >= 10, by_spaces
    # Each of them has now been stepped. To the agent, those with spaces of one kind are alike.
    monkeypatch.setattr("rlhydra.envs.probe._in_play", lambda *_, **__: ())
    monkeypatch.setattr(PolicyWriter, "write", lambda _, path, *__: path.mkdir(parents=True))
    for name, *_ in by_spaces.values():
        assert registry.outcome(name)[0] == "trains", name
