"""rlhydra evaluate --out, and the report on it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from slurm_cluster import control
from support import TESTS, cli, modification_times, train, unbroken, wait_until, write_own_env
from undrawn import undrawn

import rlhydra
from rlhydra.runs.evaluations import Evaluation

PULLS = "env.kwargs.centre=0,0.5,2"


@pytest.fixture
def runs():
    for agent in ("sac", "td3"):
        for seed in (0, 1):
            run = unbroken(*[f"agent={agent}"] * (agent != "sac"), *[f"seed={seed}"] * seed)
            shutil.copytree(run.path, f"sweep/agent={agent},seed={seed}")


def single(capsys, run, *overrides):
    capsys.readouterr()
    assert cli("evaluate", run, *overrides, "--json") == 0
    return json.loads(capsys.readouterr().out)["mean"]


def stored_scores():
    return {
        path: time
        for path, time in modification_times("out/scores").items()
        if path.suffix == ".json"
    }


def test_a_killed_evaluation_goes_on_and_its_figure_has_the_numbers_of_single_calls(runs, capsys):
    words = ["evaluate", "sweep", PULLS, "--out", "out"]
    with subprocess.Popen([sys.executable, "-m", "rlhydra", *words]) as first:
        wait_until(stored_scores)
        first.kill()
    before = stored_scores()
    assert cli(*words) == 0
    assert "12 of 12 evaluations are done" in capsys.readouterr().out
    assert len(before) < 12 == len(stored_scores()) and before.items() < stored_scores().items()

    expected = {
        agent: [
            [
                single(capsys, f"sweep/agent={agent},seed={n}", f"env.kwargs.centre={x}")
                for n in (0, 1)
            ]
            for x in (0, 0.5, 2)
        ]
        for agent in ("sac", "td3")
    }
    shutil.rmtree("sweep")
    made = rlhydra.report("out", groups={"td3": "Ours"})
    [axes] = made.figures["paper_figure"].axes
    assert [text.get_text() for text in made.figures["paper_figure"].legends[0].texts] == [
        "Ours",
        "sac",
    ]
    assert axes.get_xlabel() == "env.kwargs.centre" and len(axes.collections) == 6  # intervals
    for line, agent in zip(axes.lines, ("td3", "sac"), strict=True):
        assert list(line.get_xdata()) == [0, 0.5, 2]
        np.testing.assert_allclose(line.get_ydata(), np.mean(expected[agent], 1), rtol=1e-12)
    summary, pairs = made.tables["summary"], made.tables["improvement"]
    assert list(summary)[:3] == ["agent", "env.kwargs.centre", "env"] and set(summary.runs) == {2}
    assert len(pairs) == 3 and all(x[-5:] == y[-5:] for x, y in zip(pairs.x, pairs.y, strict=True))
    assert len(rlhydra.load_results("out")) == 12
    with undrawn:
        assert cli("report", "--figure", "out/report/figure.yaml") == 0


@undrawn
def test_a_value_that_fails_is_named_and_the_others_are_kept(runs, capsys):
    Path("sweep/agent=td3,seed=0/run.json").write_text("{")
    folders = "sweep/agent=sac,seed=0", "sweep/agent=td3,seed=0"
    assert cli("evaluate", *folders, "env.kwargs.centre=1,far", "--out", "out") == 1
    printed = capsys.readouterr().out
    assert "Left out: " in printed and "centre=far" in printed and "1 of 2 evaluations" in printed
    states = rlhydra.report("out").tables["left_out"].state
    assert list(states) == ["failed", "unreadable", "unreadable"]


def test_scores_of_code_that_has_changed_are_not_reused(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    write_own_env()
    train("env.id=null", "env._target_=own_env.Own", "train.env_steps=200")
    means = []
    for bonus in (0, 10):
        write_own_env(bonus)
        assert cli("evaluate", "run", "--out", "out") == 0
        means.append(rlhydra.load_results("out")["eval/return"][0])
    assert means[1] > means[0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sweep"], "add --out FOLDER"),
        (["sweep/agent=sac,seed=0", PULLS], "add --out FOLDER"),
        (["sweep", "seed=1,2", "--out", "out"], "only env=NAME"),
        (["sweep", PULLS, PULLS, "--out", "out"], "is given twice"),
        (["sweep", "env.kwargs.centre=interval(0,1)", "--out", "out"], "needs a list of values"),
        (["sweep", "env.kwargs.centre=range(0,1000000000)", "--out", "out"], "over 100,000 values"),
        (["sweep", "env.kwargs.api_key=hunter2hunter2", "--out", "out"], "would be stored"),
        (["sweep", "--out", "sweep"], "neither empty nor an earlier evaluation"),
        (["sweep", "--out", "out", "--json"], "do not go with --out"),
    ],
)
def test_a_careless_command_is_refused_and_writes_nothing(runs, words, message, capsys):
    assert cli("evaluate", *words) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_on_slurm_a_preempted_array_gives_the_same_scores(runs, cluster, capsys):
    run = "sweep/agent=sac,seed=0"
    placed = "compute=slurm", "compute.cpus=1", "compute.sbatch.nodelist=n1"
    words = "evaluate", run, PULLS, *placed, "--out", "it's 100%j"
    assert "Submitted 3 evaluations" in control(*words)
    assert "Submitted" not in control(*words)
    evaluation = Evaluation(Path(words[-1]))
    wait_until(lambda: list(evaluation.logs.glob("*.log")))
    cluster.preempt("n1")
    assert "3 of 3 evaluations are done" in control(*words, "compute.wait=true")
    last = evaluation.scores(evaluation.plan().cells()[-1])
    assert last["mean"] == single(capsys, run, "env.kwargs.centre=2")


@undrawn
def test_a_stored_evaluation_still_opens():
    made = rlhydra.report(TESTS / "stored/format3/evaluation", out="report")
    assert list(made.tables["summary"]["env.kwargs.g"]) == ["8", "12"]
