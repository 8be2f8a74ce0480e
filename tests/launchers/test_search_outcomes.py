"""What a search learns from failures, whom it chooses, and the file that it leaves.

The real command runs, but each run's result is written at once instead of being trained for.
"""

import contextlib
import faulthandler
import json
import os
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import optuna
import pytest
from hydra.core.hydra_config import HydraConfig
from optuna.storages.journal import JournalFileBackend, JournalStorage

from rlhydra.config.composition import compose_config
from rlhydra.config.parsing import to_plain
from rlhydra.launchers.dispatch import Dispatcher
from rlhydra.launchers.preflight import Preflight
from rlhydra.runs.directory import RunDirectory

DIVERGED = "the loss turned NaN or infinite"
KILLED = "The learner was killed by SIGKILL; see logs"
RATES = "agent.learning_rate=tag(log,interval(1e-5,1e-1))"
ONE_EACH = {"seeds": 1, "finalists": 1, "final_seeds": 1}


def search(play, *arguments, **settings):
    """`play` gives a config's score, or its error. Returns the exit code."""

    def start(_, configs):
        for config in configs:
            if (run := RunDirectory(config.run_dir)).exists() and run.manifest().finished:
                continue
            with run.lock.held():
                run.prepare(config)
            with run.changing() as manifest:
                if isinstance(outcome := play(config), str):
                    manifest.fail(outcome)
                    continue
                manifest.status = "finished"
                run.metrics_file.write_text(json.dumps({"eval/return": outcome}) + "\n")

    words = [f"hydra.sweeper.{key}={value}" for key, value in (ONE_EACH | settings).items()]
    line = ["train", "-m", *arguments, "hydra/sweeper=tune", "hydra.sweep.dir=sweep", *words]
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ))
        for target, name, replacement in (
            (Dispatcher, "start", start),
            (Dispatcher, "_rest", lambda *_: True),
            (Preflight, "check", lambda _, configs: configs),
            (HydraConfig.instance(), "cfg", None),
            (faulthandler, "enable", lambda: None),
            (sys, "argv", line),
            (sys, "path", list(sys.path)),
        ):
            stack.enter_context(mock.patch.object(target, name, replacement))
        try:
            runpy.run_module("rlhydra.train", run_name="__main__")
        except SystemExit as leaving:
            return leaving.code or 0
    return 0


def outcome():
    return json.loads(Path("sweep/search.json").read_text())


def rate(config):
    return np.log10(config.agent.arguments["learning_rate"])


@pytest.mark.parametrize("seed", range(3))
def test_a_search_leaves_the_half_of_its_range_that_diverges(seed):
    def play(config):
        return DIVERGED if rate(config) > -3 else -abs(rate(config) + 4)

    assert search(play, RATES, f"seed={seed}", trials=40) == 0
    trials = outcome()["trials"]
    failed = [trial for trial in trials if trial["state"] == "failed"]
    assert 0 < len(failed) < 15  # random sampling loses 20, give or take 3
    assert all(trial["score"] is None for trial in failed)
    assert trials[outcome()["winner"]]["params"]["agent.learning_rate"] < 1e-3


def test_a_trial_that_was_killed_says_nothing_about_its_values():
    ends = iter([KILLED, DIVERGED, "ValueError: the arm has left the table", 1.0, 1.0])
    assert search(lambda _: next(ends), RATES, trials=4, finalists=4) == 0
    storage = JournalStorage(JournalFileBackend("sweep/study.log"))
    told = [trial.value for trial in optuna.load_study(study_name=None, storage=storage).trials]
    assert told == [None, -np.inf, -np.inf, 1]
    assert [trial["state"] for trial in outcome()["trials"]] == [*["failed"] * 3, "complete"]


def test_a_killed_finalist_is_run_again_instead_of_losing(capsys):
    ends = iter([2.0, 1.0, KILLED, 1.0, 2.0])
    arguments = (lambda _: next(ends), RATES)
    assert search(*arguments, trials=2, finalists=2) == 1
    assert "Finalist 0 lacks a run" in capsys.readouterr().err
    assert search(*arguments, trials=2, finalists=2) == 0
    assert outcome()["winner"] == 0


@pytest.mark.parametrize(
    ("seeds", "lead", "words"),
    [
        (3, 100, "takes at least hydra.sweeper.final_seeds=4"),
        (5, 0.1, "They do not show that it beats trial 0 or 1"),
        (5, 100, "They show that it beats every other finalist"),
    ],
)
def test_a_search_says_whether_its_choice_is_more_than_luck(seeds, lead, words, capsys):
    def play(config):
        return config.seed + lead * ("trial=2" in config.run_dir)

    assert search(play, RATES, trials=3, finalists=3, final_seeds=seeds) == 0
    assert words in capsys.readouterr().out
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
def test_the_printed_command_gives_the_winners_config(overrides, capsys):
    for name, text in OWN_FILES.items():
        Path("conf", name).parent.mkdir(parents=True)
        Path("conf", name).write_text(text)
    assert search(rate, *overrides.split(), RATES, trials=1) == 0
    option, folder, *words = shlex.split(capsys.readouterr().out.rpartition(": use ")[2])
    again = to_plain(compose_config([*words, "seed=1"], folder))
    won = to_plain(RunDirectory("sweep/trial=0,seed=1").config())
    assert option == "--config-dir" and again == won | {"run_dir": None}


def test_what_followed_the_seed_still_does_in_the_winners_file():
    assert search(rate, "env.kwargs.g=${seed}", RATES, trials=1) == 0
    assert compose_config(["experiment=best", "seed=7"], "sweep").env.kwargs == {"g": 7}
