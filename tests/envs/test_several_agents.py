"""PettingZoo's teams and games: their transitions, their scores, and what is refused."""

import json
import pkgutil
import re
import shutil
from contextlib import closing
from pathlib import Path

import mpe2
import numpy as np
import pettingzoo.classic
import pytest
from forked import forked_succeeds
from shortcuts import LEAN, Untraced, train_unsaved
from support import (
    NUMPY,
    RECURRENT,
    REPOSITORY,
    cli,
    collect,
    configure,
    fitted,
    rows,
    train,
    unbroken,
)
from team_envs import Nim, Relay

import rlhydra
from rlhydra.analysis.results import read_results
from rlhydra.engine.inputs import read_inputs
from rlhydra.envs.episodes import EnvState, mean_of
from rlhydra.envs.probe import probe
from rlhydra.errors import ChangedDataError, ConfigError, EnvError
from rlhydra.seeding import fresh_episode_seed
from rlhydra.workers.actor import Actor
from rlhydra.workers.messages import Block, Collect, Evaluate
from rlhydra.workers.opponents import changed_opponents
from rlhydra.workers.play import Decision
from rlhydra.workers.worker import Worker


def env(name, *kwargs):
    target = name if "." in name else f"team_envs.{name}"
    return ("env.id=null", f"env._target_={target}", *(f"+env.kwargs.{text}" for text in kwargs))


PPO, DQN = fitted("ppo"), fitted("dqn")
RELAY, NIM = env("Relay"), env("Nim")
FIXED_RELAY = (*DQN, *env("Relay", "cues=[0,1,1,0,1]"), "train.num_envs=1")
FOUR_STONES = (*DQN, *env("Nim", "stones=[4]"), "train.num_envs=1")


class Always(Actor):
    """Takes one action, by its number among the shared ones, and notes how often it has acted."""

    def __init__(self, action=0):
        self.action = action

    def load(self, weights):
        pass

    def blank_state(self, batch_size, greedy):
        return [np.zeros(batch_size)]

    def act(self, envs, state, how):
        action = np.full(len(envs), self.action, np.int32)
        return Decision(action, envs.spaces.action.to_env(action), [state[0] + 1], {})


def scripted(*overrides, action=0):
    config = configure(*overrides)
    return Worker(config, probe(config), 0, lambda: None, actor=Always(action))


def block_of(worker, steps, iteration=0, states=None):
    block = worker.serve(Collect(iteration, 0, steps, False, [], False, states or [EnvState()]))
    assert isinstance(block, Block), block
    return block


def table(segment, leaf=-1):
    """(observation, reward, next observation, first, terminated, truncated) for each step."""
    columns = (segment.observation[leaf], segment.reward, segment.next_observation[leaf])
    flags = (segment.first, segment.terminated, segment.truncated)
    return list(zip(*(column.tolist() for column in (*columns, *flags)), strict=True))


def test_agents_that_die_and_join_have_the_transitions_worked_out_by_hand():
    block = block_of(scripted(*FIXED_RELAY, "env.extras=[paid]", "+env.info_metrics.paid=max"), 5)
    early, steady, late = block.segments
    assert table(early) == [
        ([0, 0, 0], 1, [1, 1, 0], True, False, False),
        ([1, 1, 0], 0, [1, 2, 0], False, True, False),
        ([0, 0, 0], 1, [1, 1, 0], True, False, False),
    ]
    assert table(steady)[2:4] == [
        ([1, 2, 9], 0, [0, 3, 9], False, False, False),
        ([0, 3, 9], 1, [1, 4, 9], False, False, True),
    ]
    assert table(late) == [
        ([1, 0, 0], 0, [0, 0, 0], True, False, False),
        ([0, 0, 0], 1, [1, 0, 0], False, False, True),
    ]
    masks = [segment.observation[0][0].tolist() for segment in block.segments]
    assert masks == [[1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1]]
    assert [set(segment.observation[1]) for segment in block.segments] == [{0}, {1}, {2}]
    assert [s.steps["state0"].tolist() for s in block.segments] == [
        [0, 1, 0],
        [0, 1, 2, 3, 0],
        [0, 1],
    ]
    assert late.steps["extra_paid"].tolist() == [0, 1]
    [summary] = block.summaries
    returns = {"return/early": 1, "return/steady": 2, "return/late": 1}
    assert summary.items() >= {"return": 4 / 3, "episode_length": 4, "paid": 1, **returns}.items()
    assert len(block.moves[0]) == 5


@pytest.mark.parametrize("mask_in_info", [False, True])
@pytest.mark.parametrize("steps", [[4], [1, 1, 1, 1], [3, 1]])
def test_the_loser_gets_its_last_transition_wherever_blocks_end(steps, mask_in_info):
    """Each block comes from a new worker, which is told where the game stands."""
    settings, state = (*FOUR_STONES, f"+env.kwargs.mask_in_info={mask_in_info}"), EnvState()
    seen = [[], []]
    for iteration, count in enumerate(steps):
        block = block_of(scripted(*settings), count, iteration, [state])
        assert not block.abandoned_episodes
        state.advance(block.moves[0])
        for own, segment in zip(seen, block.segments, strict=True):
            more = segment.observation[0].tolist(), segment.steps["state0"].tolist()
            own += zip(table(segment), *more, strict=True)
    assert seen == [
        [((4, 0, 2, True, False, False), [1, 1], 0), ((2, -1, 0, False, True, False), [1, 1], 1)],
        [((3, 0, 1, True, False, False), [1, 1], 0), ((1, 1, 0, False, True, False), [1, 0], 1)],
    ]


def test_against_an_opponent_we_take_each_seat_in_turn_and_learn_from_our_own_moves():
    worker = scripted(*FOUR_STONES, "env.opponent=random")
    block = block_of(worker, 300)
    seats = [name for summary in block.summaries for name in summary if "win_rate/" in name]
    assert seats[:4] == ["win_rate/first", "win_rate/second"] * 2
    first, second = block.segments
    assert first.first.sum() + second.first.sum() <= len(seats) + 1
    assert set(first.observation[-1][first.first]) == {4}
    assert set(second.observation[-1][second.first]) == {3, 2}
    # Taking one from four, we lose only if the other does so too: 3, 2, 1 and the last is theirs.
    scores = worker.serve(Evaluate(list(range(0, 400, 2)), 0, [])).summaries
    assert np.mean([score["win_rate"] for score in scores]) == pytest.approx(0.5, abs=0.1)
    assert all(s["return"] == s["win_rate"] - s["loss_rate"] != s["draw_rate"] for s in scores)


@pytest.mark.parametrize(
    ("name", "states"),
    [
        ("RelayWithState", [[12], [13]]),
        ("Relay", [[[1, 2, 0], [1, 2, 9], [1, 0, 0]], [[0, 0, 0], [0, 3, 9], [0, 0, 0]]]),
    ],
)
def test_mappos_critic_sees_the_state_or_else_all_observations_and_its_actor_neither(name, states):
    settings = (*PPO, "agent=mappo", *env(name, "cues=[0,1,1,0,1]"), "train.num_envs=1")
    model = Untraced(*settings)
    assert model.collect(4)[2].observation[-1].tolist() == states
    assert model.agent.actor.observes == "action_mask, agent, observation"
    assert model.agent.critics[0].observes == "all"


QUICK = ("agent.hidden=[32]", "agent.learning_rate=1e-2", "eval.every=0", "eval.episodes=40")
LEARNERS = {
    "ppo": (*PPO, *QUICK, "train.env_steps=3000", "agent.batch_size=100", "train.num_envs=5"),
    "dqn": (
        *DQN,
        *QUICK,
        "train.env_steps=2000",
        "agent.batch_size=64",
        "agent.epsilon_steps=1500",
        "agent.target_period=20",
        "agent.learning_rate_decay=true",
    ),
}


@pytest.mark.parametrize("agent", LEARNERS)
def test_a_team_with_unequal_spaces_reaches_the_best_return(agent):
    last = rows(train_unsaved(*LEARNERS[agent], *RELAY))[-1]
    assert [last[f"eval/return/{name}"] for name in ("early", "steady", "late")] == [2, 4, 2]
    assert last["eval/return"] == pytest.approx(8 / 3)
    assert f"train.env_steps={last['env_steps']}" in LEARNERS[agent]


def nim_player(agent="ppo"):
    return unbroken(*LEAN, *LEARNERS[agent], *NIM)


@pytest.mark.parametrize("agent", LEARNERS)
def test_self_play_finds_the_winning_moves(agent):
    run = nim_player(agent)
    policy, both = rlhydra.load_policy(run.path), np.ones(2)
    moves = [policy.act({"observation": n, "action_mask": both}, agent="first") for n in (2, 4, 5)]
    assert moves == [1, 0, 1]
    last = rows(run)[-1]
    assert last["eval/win_rate/first"] == 1 > last["eval/win_rate/second"]
    assert last["train/return"] == 0
    with pytest.raises(EnvError, match="first, second"):
        policy.act({"observation": 2, "action_mask": both})


def test_two_runs_play_each_other_and_a_run_trains_against_one(capsys):
    ours, theirs = nim_player(), shutil.copytree(nim_player("dqn").path, "theirs")
    arguments = "evaluate", ours.path, "eval.opponent=theirs", "env.kwargs.stones=[4]"
    assert cli(*arguments, "--episodes", 5) == 0
    said = capsys.readouterr().out
    assert "Against theirs: 50.0% won, 0.0% drawn, 50.0% lost" in said
    assert "as first: 100.0% won" in said
    settings = (*DQN, *NIM, "env.opponent=theirs", "train.updates_per_step=0.1")
    run = train_unsaved(*settings, "train.stop_at=300")
    assert {"train/win_rate/second", "eval/win_rate"} <= rows(run)[-1].keys()
    shutil.copytree(ours.policy, Path(theirs, "policy"), dirs_exist_ok=True)
    with pytest.raises(ChangedDataError, match=r"env\.opponent=theirs"):
        train_unsaved(*settings)
    assert changed_opponents(run) == ["env.opponent"]
    again = train_unsaved(*settings, "train.stop_at=300", "run_dir=again")
    cli("diff", run.path, again.path)
    assert "env.opponent: " in capsys.readouterr().out
    assert len({str(one.versions) for one in read_results([run.path, again.path])}) == 2
    with pytest.raises(ConfigError, match="other agents or spaces"):
        read_inputs(configure(*DQN, *RELAY, "eval.opponent=theirs", "run_dir=other"))


@pytest.mark.parametrize(
    "settings",
    [
        (*fitted("pqn"), *NIM),
        (*fitted("sac"), *env("Relay", "continuous=true"), "agent.normalize_rewards=true"),
        (*fitted("td3"), *env("Relay", "continuous=true"), "buffer=prioritized", "buffer.n_step=2"),
        (*DQN, *RELAY, "buffer=reverb"),
    ],
    ids=["pqn", "sac", "td3", "reverb"],
)
def test_the_other_agents_learn_though_some_rows_have_no_step_in_a_block(settings):
    model = Untraced(*settings)
    with closing(model.model):
        worker, before = model.worker(), model.model.weights_sha256()
        for iteration, steps in enumerate([1, 1, 1, 3]):
            model.model.add(collect(worker, steps, iteration, 2, model.model.weights()))
        assert model.model.train(2, np.random.default_rng(0))[0]
        assert model.model.weights_sha256() != before


@pytest.mark.parametrize(
    "settings",
    [
        (*NUMPY, *env("Relay", "continuous=true"), "train.num_envs=4", "train.policy_lag=0"),
        (
            *PPO,
            *RECURRENT,
            *env("Nim", "mask_in_info=true"),
            "train.steps_per_iteration=30",
            "train.env_steps=240",
        ),
    ],
    ids=["team", "game"],
)
def test_weights_are_equal_with_two_worker_processes_and_after_a_pause(settings):
    settings = (*LEAN, *settings, "train.num_envs=3", "compute.workers=2")
    train(*settings, "compute=local", "train.stop_at=150")
    manifest = train(*settings).manifest()
    assert manifest.weights_sha256 == unbroken(*settings).manifest().weights_sha256
    assert not manifest.warnings


def test_a_team_gives_equal_steps_in_another_python():
    python = f"env.python={REPOSITORY}/.venv-newest/bin/python"
    here, there = (block_of(scripted(*FIXED_RELAY, *more), 6) for more in ((), (python,)))
    np.testing.assert_equal(*([one.steps for one in block.segments] for block in (here, there)))


def test_a_game_passes_the_check():
    found = rlhydra.check(["agent=ppo", "agent.hidden=[8]", "train.compiler=graph", *NIM])
    assert {finding.outcome for finding in found} == {"passed"}


@pytest.mark.parametrize(
    ("kind", "settings", "make"),
    [
        ("onnx", (*PPO, "agent=mappo", *RECURRENT, *RELAY), Relay),
        ("saved_model", (*PPO, *env("Relay", "continuous=true")), lambda: Relay(continuous=True)),
        ("tflite", (*DQN, *env("Nim", "mask_in_info=true")), lambda: Nim(mask_in_info=True)),
    ],
)
def test_an_exports_readme_plays_as_evaluate_does(kind, settings, make, capsys, monkeypatch):
    train(*LEAN, *settings, "train.env_steps=200")
    assert cli("export", "run", "--out", "out", "--format", kind) == 0
    capsys.readouterr()
    video = ["--video", "film.gif"] * (kind == "onnx")
    assert cli("evaluate", "run", "eval.opponent=self", "--json", "--episodes", 3, *video) == 0
    episodes = json.loads(capsys.readouterr().out)["episodes"]
    assert Path("film.gif").exists() == bool(video)
    monkeypatch.chdir("out")
    [code], names = re.findall(r"(?s)```python\n(.*?)```", Path("README.md").read_text()), {}
    assert "rlhydra" not in code
    exec(code, names)
    for at, episode in enumerate(episodes):
        returns = names["play"](make(), fresh_episode_seed(0, at))
        assert returns == pytest.approx({n: episode[f"return/{n}"] for n in returns}, abs=1e-4)


def test_supersuits_wrappers_work_and_may_not_change_the_score():
    stacked = "env.wrappers=[{_target_:supersuit.frame_stack_v1,stack_size:2}]"
    task = (*PPO, *env("rlhydra.envs.suites.mpe.make", "task=simple_spread"))
    assert read_inputs(configure(*task, stacked)).spaces.leaves[-1].shape == (36,)
    clipped = "[{_target_:supersuit.clip_reward_v0,lower_bound:-0.1,upper_bound:0.1}]"
    for settings in (task, (*PPO, *NIM)):
        with pytest.raises(ConfigError, match="wrapped_score"):
            read_inputs(configure(*settings, f"env.wrappers={clipped}"))
    [summary] = block_of(scripted(*FOUR_STONES, f"env.train_wrappers={clipped}"), 4).summaries
    assert summary["return/second"] == pytest.approx(0.1)
    assert summary["raw_return/second"] == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (env("Relay", "fault=mixed"), "early and late cannot share a network.*discrete and contin"),
        (env("Relay", "fault=unflagged"), "step 2 .* early has left env.agents without a flag"),
        (env("Relay", "fault=stranger"), "stranger is not among the possible_agents"),
        (env("Relay", "fault=shape"), r"agent steady, observation has shape \(2,\)"),
        (env("Relay", "fault=four"), "must return observ"),
        (env("Relay", "fault=unseeded"), "cannot be replayed"),
        (env("Nim", "fault=unaccumulated"), r"gets 0 from last\(\), but -?1 from env.rewards"),
        (env("Nim", "fault=abrupt"), "without the turn that tells it of its end"),
        ((*RELAY, "buffer=her"), "buffer=her: does not go with several agents"),
        ((*RELAY, "dataset.path=data.npz"), "dataset: does not go with several agents"),
        ((*RELAY, "env.action_repeat=2"), "frame_skip"),
        ((*RELAY, "network.critic.observes=[state]"), "must act on its own observation"),
        ((*RELAY, "env.wrappers=[{_target_:gymnasium.wrappers.Autoreset}]"), "is for one agent"),
        ((*RELAY, "env.opponent=nobody"), "env.opponent: is self, random or a path"),
        (("eval.opponent=random",), "eval.opponent: .* is no PettingZoo environment"),
        ((*PPO, "agent=mappo"), "agent=mappo is for several agents"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(overrides, message):
    with pytest.raises((ConfigError, EnvError), match=message):
        read_inputs(configure(*DQN, *overrides))


def test_a_bad_reward_and_an_action_outside_an_agents_space_stop_the_run():
    order = Collect(0, 0, 1, False, [], False, [EnvState()])
    failure = scripted(*DQN, *env("Relay", "fault=unpaid"), "train.num_envs=1").serve(order)
    assert "the reward of the agent steady at step 1 of an episode is nan" in failure.traceback
    failure = scripted(*FIXED_RELAY, action=2).serve(order)
    assert "action 2 for the agent early, which has only 2" in failure.traceback
    order.count = 3
    failure = scripted(*FIXED_RELAY, "+env.kwargs.fault=late_mask").serve(order)
    assert "the agent late has an action mask that would be ignored" in failure.traceback


def test_each_seat_has_the_same_weight_in_a_score():
    scores = scripted(*FOUR_STONES, "env.kwargs.stones=[1]").serve(Evaluate([0, 1, 2], 0, []))
    means = mean_of(scores.summaries)
    assert (means["return/first"], means["return"], means["win_rate"]) == (1, 0, 0.5)


def versioned(package):
    names = (module.name for module in pkgutil.iter_modules(package.__path__))
    return [name for name in names if re.search(r"_v\d+$", name)]


@pytest.mark.filterwarnings("ignore:The old environment creation API")
@pytest.mark.parametrize(
    "task",
    [env("rlhydra.envs.suites.mpe.make", f"task={n.rpartition('_v')[0]}") for n in versioned(mpe2)]
    + [env(f"pettingzoo.classic.{name}.env") for name in versioned(pettingzoo.classic)],
    ids=lambda task: task[-1].rpartition("=")[2],
)
def test_every_particle_task_and_classic_game_passes_the_trials_and_is_learned_from(task):
    model = Untraced(*PPO, *task, "agent.batch_size=null", "buffer.epochs=1", "agent.hidden=[4]")
    assert not model.inputs.warnings
    assert model.learn(1, steps=10)["updates"] == 1


def test_the_guides_commands_run(monkeypatch):
    guide = (REPOSITORY / "docs/several-agents.md").read_text()
    shutil.copytree(REPOSITORY / "docs/examples", "docs/examples")
    small = "train.env_steps=64 train.num_envs=2 train.steps_per_iteration=32 agent.batch_size=16 "
    small += "agent.hidden=[4] eval.episodes=2 train.compiler=graph compute=inprocess"
    lines = "\n".join(re.findall(r"(?s)```sh\n(.*?)```", guide)).split("\n")
    for words in filter(None, map(str.split, lines)):
        if words[0] == "cd":
            monkeypatch.chdir(words[1])
        elif words[0] == "rlhydra":
            assert cli(*(word.replace("1000", "2") for word in words[1:])) == 0
        else:
            forked_succeeds(*words[3:], *small.split())
    monkeypatch.chdir("../..")
    [code] = re.findall(r"(?s)```python\n(.*?)```", guide)
    exec(code, names := {})
    assert not names["env"].agents
