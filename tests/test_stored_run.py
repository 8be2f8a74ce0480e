"""A run that an earlier release stored, which every later one must open. Never regenerate it.

It is SAC on the toy environment, stopped at step 420 of 600. Paths and host were blanked.
"""

import csv
import shutil
from pathlib import Path

import pytest
from support import cli, replayed_return, rows, train

from rlhydra.runs.directory import RunDirectory


@pytest.fixture(params=sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda p: p.name)
def run(request):
    return RunDirectory(shutil.copytree(request.param, "run"))


def test_it_resumes_with_its_weights_and_rows_and_is_then_reported(run):
    before = rows(run)
    train("env.eval_kwargs.evaluation=true")  # the command that made it
    assert "Resuming at step 420" in run.learner_log.read_text()
    after = rows(run)
    assert after[:4] == before and [row["env_steps"] for row in after[4:]] == [500, 600]
    # Where the release that stored it ended. Other CPUs round differently.
    assert run.manifest()["eval_return"] == pytest.approx(-51.9695, rel=1e-3)
    assert after[-1]["loss/critic"] == pytest.approx(1.12486, rel=1e-3)
    assert cli("report", run.path) == 0
    [summary] = csv.DictReader((run.path / "report/summary.csv").read_text().splitlines())
    assert float(summary["mean"]) == run.manifest()["eval_return"]


def test_its_policy_acts_as_it_did_and_can_be_evaluated_and_exported(run):
    recorded = pytest.approx(run.manifest()["eval_return"], rel=1e-4)
    assert replayed_return(run, run.policy / "best") == recorded
    assert cli("evaluate", run.path) == 0
    assert cli("export", run.path, "--policy=best", "--out=out") == 0
    assert replayed_return(run, "out") == recorded
