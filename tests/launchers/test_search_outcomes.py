"""What a search learns from failures, whom it chooses, and the file that it leaves."""

import json
import shlex
from pathlib import Path
from unittest import mock

import numpy as np
import optuna
import pytest
from fakes import Killed, scripted, succeeded
from optuna.storages.journal import JournalFileBackend, JournalStorage
from support import status

from rlhydra.config.composition import compose_config
from rlhydra.config.parsing import to_plain
from rlhydra.runs.directory import RunDirectory

DIVERGED = "the loss turned NaN or infinite"
KILLED = "The learner was killed by SIGKILL; see logs"
RATES = "agent.learning_rate=tag(log,interval(1e-5,1e-1))"
ONE_EACH = {"seeds": 1, "finalists": 1, "final_seeds": 1}


def search(play, *arguments, **settings):
    """Without the winner's file, which takes most of the time."""
    with mock.patch("rlhydra.launchers.sweeps.search.write_experiment"):
        return whole_search(play, *arguments, **settings)


def whole_search(play, *arguments, **settings):
    words = [f"hydra.sweeper.{key}={value}" for key, value in (ONE_EACH | settings).items()]
    return scripted(play, "-m", *arguments, "hydra/sweeper=tune", "hydra.sweep.dir=sweep", *words)


def outcome():
    return json.loads(Path("sweep/search.json").read_text())


def rate(config):
    return np.log10(config.agent.arguments["learning_rate"])


@pytest.mark.parametrize("seed", range(3))
def test_a_search_leaves_the_half_of_its_range_that_diverges(seed):
    def play(config):
        return DIVERGED if rate(config) > -3 else -abs(rate(config) + 4)

    succeeded(search(play, RATES, f"seed={seed}", trials=40))
    trials = outcome()["trials"]
    failed = [trial for trial in trials if trial["state"] == "failed"]
    assert 0 < len(failed) < 15  # random sampling loses 20, give or take 3
    assert all(trial["score"] is None for trial in failed)
    assert trials[outcome()["winner"]]["params"]["agent.learning_rate"] < 1e-3


def test_a_trial_that_was_killed_says_nothing_about_its_values():
    ends = iter([KILLED, DIVERGED, "ValueError: the arm has left the table", 1.0, 1.0])
    succeeded(search(lambda _: next(ends), RATES, trials=4, finalists=4))
    storage = JournalStorage(JournalFileBackend("sweep/study.log"))
    told = [trial.value for trial in optuna.load_study(study_name=None, storage=storage).trials]
    assert told == [None, -np.inf, -np.inf, 1]
    assert [trial["state"] for trial in outcome()["trials"]] == [*["failed"] * 3, "complete"]


def test_a_killed_search_goes_on_with_new_draws_scores_over_seeds_and_prunes():
    lives = iter([True])

    def play(config):
        if "trial=1,seed=1" in config.run_dir and next(lives, False):
            raise Killed
        first = 10 * ("trial=0" in config.run_dir) + config.seed
        return [first, first + 1, first + 2, first + 3]

    settings = {"trials": 3, "seeds": 2, "parallel": 1, "startup_trials": 1}
    with pytest.raises(Killed):
        search(play, RATES, **settings)
    assert "pruned, at evaluation 2" in succeeded(search(play, RATES, **settings))
    trials = outcome()["trials"]
    assert [(trial["state"], trial["score"]) for trial in trials] == [
        ("complete", 13.5),
        *[("pruned", None)] * 2,
    ]
    assert len({trial["params"]["agent.learning_rate"] for trial in trials}) == 3
    assert [run["note"] for run in status("sweep")] == [None] * 3 + ["pruned"] * 4


def test_an_impossible_combination_fails_its_trial_alone():
    space = ["train.num_envs=1,4", "compute.workers=1,2"]  # a worker needs an environment
    succeeded(search(lambda _: 1.0, *space, trials=12, startup_trials=12))
    failed = [trial["params"] for trial in outcome()["trials"] if trial["state"] == "failed"]
    assert failed and all(list(params.values()) == ["1", "2"] for params in failed)


def test_a_trial_whose_directory_refuses_it_stops_the_search_and_is_not_held_against_its_values():
    def die(config):
        raise Killed

    with pytest.raises(Killed):
        search(die, RATES, trials=1)
    file = RunDirectory("sweep/trial=0,seed=0").config_file
    file.write_text((stored := file.read_text()).replace("gamma: 0.9", "gamma: 0.5"))
    done = search(rate, RATES, trials=1)
    assert done.returncode == 2 and "agent.gamma" in done.stderr
    file.write_text(stored)
    succeeded(search(rate, RATES, trials=1))


def test_a_killed_finalist_is_run_again_instead_of_losing():
    ends = iter([2.0, 1.0, KILLED, 1.0, 2.0])
    arguments = (lambda _: next(ends), RATES)
    done = search(*arguments, trials=2, finalists=2)
    assert done.returncode == 1 and "Finalist 0 lacks a run" in done.stderr
    succeeded(search(*arguments, trials=2, finalists=2))
    assert outcome()["winner"] == 0


@pytest.mark.parametrize(
    ("seeds", "lead", "words"),
    [
        (3, 100, "takes at least hydra.sweeper.final_seeds=4"),
        (5, 0.1, "They do not show that it beats trial 0 or 1"),
        (5, 100, "They show that it beats every other finalist"),
    ],
)
def test_a_search_says_whether_its_choice_is_more_than_luck(seeds, lead, words):
    def play(config):
        return config.seed + lead * ("trial=2" in config.run_dir)

    assert words in succeeded(search(play, RATES, trials=3, finalists=3, final_seeds=seeds))
    assert (outcome()["winner"], outcome()["clear"]) == (2, "every other" in words)


OWN_FILES = {
    "env/heavy.yaml": "id: Pendulum-v1\nkwargs: {g: 12, max_episode_steps: 50}",
    "agent/mine.yaml": "defaults: [td3, _self_]\ngamma: 0.9",
    "experiment/short.yaml": "# @package _global_\ntrain: {env_steps: 7000}",
    "tuned/sac_gym.yaml": "# @package _global_\nagent: {gamma: 0.8}",
}


@pytest.mark.parametrize(
    "overrides",
    [
        "--config-dir conf env=heavy ~env.kwargs.g",
        "--config-dir conf agent=mine experiment=short",
        "--config-dir conf env=gym env.id=Pendulum-v1",
        "agent=td3 compute.workers=2 logging.every=7 env.label='a\\${b}'",
    ],
)
def test_the_printed_command_gives_the_winners_config(overrides):
    for name, text in OWN_FILES.items():
        Path("conf", name).parent.mkdir(parents=True)
        Path("conf", name).write_text(text)
    printed = succeeded(whole_search(rate, *overrides.split(), RATES, trials=1))
    option, folder, *words = shlex.split(printed.rpartition(": use ")[2])
    again = to_plain(compose_config([*words, "seed=1"], folder))
    won = to_plain(RunDirectory("sweep/trial=0,seed=1").config())
    assert option == "--config-dir" and again == won | {"run_dir": None}


def test_what_followed_the_seed_still_does_in_the_winners_file():
    succeeded(whole_search(rate, "env.kwargs.g=${seed}", RATES, trials=1))
    assert compose_config(["experiment=best", "seed=7"], "sweep").env.kwargs == {"g": 7}


@pytest.mark.parametrize(
    ("score", "rate_chosen", "value"),
    [("final", 0.1, 9), ("auc", 0.01, 5.5), ("steps_to:4", 0.01, 100), ("steps_to:7", 0.1, 300)],
)
def test_a_search_chooses_by_the_score_that_it_is_given(score, rate_chosen, value):
    def play(config):
        curve = [0, 0, 9] if rate(config) > -1.5 else [4, 6, 6]
        return [{"env_steps": 100 * at, "eval/return": x} for at, x in enumerate(curve, 1)]

    space = "agent.learning_rate=choice(0.1,0.01)", "train.env_steps=300", "eval.every=100"
    settings = {"trials": 6, "startup_trials": 6, "finalists": 6, "score": score}
    # The other reaches 7 never, which must not tie with reaching it at the last step.
    succeeded(search(play, *space, "train.warmup_steps=100", **settings))
    winner = outcome()["trials"][outcome()["winner"]]
    assert float(winner["params"]["agent.learning_rate"]) == rate_chosen
    assert winner["score"] == value
