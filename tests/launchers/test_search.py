"""Searches that train. Those of test_search_outcomes.py are told their scores."""

import json
from pathlib import Path

import pytest
import yaml
from fakes import NO_CODE, here, succeeded, trained
from forked import forked_succeeds
from support import (
    NUMPY,
    OWN_ENV,
    in_background,
    status,
    strays,
    tiny_sweep,
    wait_until,
)

from rlhydra.config.parsing import parse
from rlhydra.runs.directory import RunDirectory

SEARCH = [*NUMPY, NO_CODE, "hydra/sweeper=tune"]
SEARCH += [f"hydra.sweeper.{key}=1" for key in ("seeds", "finalists", "final_seeds")]
# A trial that is worse than the first slows down after its first evaluation, to be pruned in time.
LAGGING = """
import pathlib, toy_envs, yaml
class Own(toy_envs.Drift):
    def step(self, action):
        if self.lifetime == 130 and not toy_envs.is_probed():
            first = yaml.safe_load(pathlib.Path("sweep/trial=0,seed=0/config.yaml").read_text())
            self.sleep = 0.1 * (self.bonus < first["env"]["kwargs"]["bonus"])
        return super().step(action)
"""


def outcome():
    return json.loads(Path("sweep/search.json").read_text())


def test_a_trial_that_returns_nan_fails_alone_and_the_winner_is_an_experiment():
    space = [
        "agent.learning_rate=tag(log,interval(1e-4,1e-2))",
        "agent.hidden=choice([8],[8,8])",
        "agent.batch_size=int(interval(8,32))",
        "train.env_steps=200",
    ]
    arguments = tiny_sweep(*SEARCH, *space, "hydra.sweeper.trials=3")
    succeeded(trained(*arguments, fault=lambda run: "trial=1," in run.path.name and "5:nan-reward"))
    trials = outcome()["trials"]
    assert [t["state"] for t in trials] == ["complete", "failed", "complete"]
    best = max((t for t in trials if t["score"] is not None), key=lambda t: t["score"])
    final = RunDirectory(f"sweep/trial={best['trial']},seed=1")
    assert outcome()["winner"] == best["trial"]
    assert best["final_scores"] == [final.manifest().eval_return]

    again = yaml.safe_load(
        succeeded(here("--config-dir", "sweep", "experiment=best", "--cfg", "job"))
    )
    assert (parse(again).agent, parse(again).env) == (final.config().agent, final.config().env)
    assert again["agent"]["learning_rate"] == best["params"]["agent.learning_rate"]

    other = here(*arguments, "agent.tau=0.5")
    assert other.returncode == 2 and "holds another search; these differ: agent.tau" in other.stderr


def test_a_killed_search_resumes_and_prunes_a_run_in_the_middle():
    Path("own_env.py").write_text(LAGGING)
    arguments = tiny_sweep(
        *SEARCH,
        "env.kwargs.bonus=interval(0,1000)",
        *OWN_ENV,
        "eval.every=200",
        "eval.episodes=1",
        "hydra.sweeper.trials=2",
        "hydra.sweeper.parallel=1",
        "hydra.sweeper.startup_trials=1",
        "hydra.sweeper.warmup_evaluations=0",
    )
    with in_background(*arguments):
        wait_until(RunDirectory("sweep/trial=1,seed=0").learner_log.exists)
    wait_until(lambda: not strays(), seconds=10)
    forked_succeeds("resume", "sweep", module="rlhydra")

    first, second = outcome()["trials"]
    assert first["score"] == RunDirectory("sweep/trial=0,seed=0").manifest().eval_return
    assert second["state"] == "pruned"
    assert any(run["note"] == "pruned" and run["env_steps"] < 600 for run in status("sweep"))


PRICED = """
import pathlib, toy_envs
class Own(toy_envs.Drift):
    def __init__(self):
        super().__init__(bonus=float(pathlib.Path("prices.csv").read_text()) + {})
"""


def priced_search(*more):
    Path("own_env.py").write_text(PRICED.format(0))
    Path("prices.csv").write_text("1")
    space = ("agent.tau=interval(0.001,0.05)", "train.env_steps=140", "hydra.sweeper.parallel=1")
    return tiny_sweep(*SEARCH, *OWN_ENV, *space, *more)


@pytest.mark.parametrize(
    ("file", "edited", "risk"),
    [("prices.csv", "50", "changed_data"), ("own_env.py", PRICED.format(50), "changed_code")],
    ids=["data", "code"],
)
def test_trials_are_not_ranked_across_an_edit(file, edited, risk):
    arguments = priced_search("checkpoint.code=true")
    succeeded(trained(*arguments, "hydra.sweeper.trials=1"))
    Path(file).write_text(edited)
    refused = trained(*arguments, "hydra.sweeper.trials=2")
    assert refused.returncode == 2 and f"{file}: has changed" in refused.stderr
    assert not Path("sweep/trial=1,seed=0").exists()
    said = succeeded(trained(*arguments, "hydra.sweeper.trials=2", f"allow=[{risk}]"))
    assert "cannot be compared" in said and len(outcome()["trials"]) == 2


def test_an_edit_during_a_search_stops_it_and_costs_no_trial():
    def edit(run):
        if run.path.name.startswith("trial=1"):  # which has been prepared, and is about to start
            Path("prices.csv").write_text("50")

    arguments = priced_search("hydra.sweeper.trials=3")
    stopped = trained(*arguments, fault=edit)
    assert stopped.returncode == 2 and "prices.csv: has changed" in stopped.stderr
    Path("prices.csv").write_text("1")
    succeeded(trained(*arguments))
    assert [trial["state"] for trial in outcome()["trials"]] == ["complete"] * 3
