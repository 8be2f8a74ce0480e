"""Real short runs with one planted fault each. test_identity.py has the healthy ones."""

import shutil
from pathlib import Path

import pytest
from support import TESTS, cli, fitted, needs, train
from test_report import open_in_browser

import rlhydra

BY_CHOICE = "env.id=toy_envs:IdentityByChoice-v0"
EXTENDED = "env.id=planted:Extended-v0"
PLANTED = {
    "No reward was ever seen. All 600 steps paid 0": ["env.id=planted:Unpaid-v0"],
    "Its values are far above any possible return": [
        *("env.id=toy_envs:Identity-v0", "agent._target_=planted.Overpromising"),
        *("agent.learning_rate=1e-2", "agent.tau=0.5", "agent.gamma=0.9"),
    ],
    "Its returns do not fit the critic's atoms": [
        *(*fitted("rainbow"), BY_CHOICE, "train.reward_scale=100", "agent.learning_rate=1e-2"),
    ],
    "Its policy breaks the cost limit": [*fitted("ppo_lagrangian"), "agent.cost_limit=-1"],
    "Its actions are saturated": [*fitted("ppo"), "agent.initial_log_std=4"],
    "Its actions are saturated. 100% of them are at a bound (eval/": [
        "agent=td3",
        "env.id=toy_envs:Identity-v0",
        "agent.learning_rate=3",
        "agent.gamma=0",
    ],
    "Its entropy has collapsed": [*fitted("ppo"), BY_CHOICE, "agent.learning_rate=3"],
    "Part of the observation never varies. observation[1]:": [EXTENDED],
    "Part of the observation varies too little to be noticed. observation[1]:": [
        EXTENDED,
        "env.kwargs.width=1e-6",
    ],
    "Part of the observation may be lost in float32. observation[1]: about 1e+09": [
        EXTENDED,
        "env.kwargs={offset:1e9,width:1,dtype:float32}",
    ],
    "Every episode ends at the time limit. All 60 did, and is_success is 0.": [
        "env.id=planted:Hopeless-v0",
        "env.info_metrics.is_success=last",
    ],
}


def diagnosed(capsys, folder="run"):
    capsys.readouterr()
    assert cli("diagnose", folder) == 0
    return capsys.readouterr().out.splitlines()


@pytest.mark.parametrize("finding", PLANTED)
def test_a_planted_fault_gets_its_finding(finding, capsys):
    train(*PLANTED[finding])
    lines = diagnosed(capsys)
    assert any(line.startswith(f"- {finding}") for line in lines)
    assert len(lines) == 1 or "far above" in lines[0]  # a critic that diverges ruins the policy too


@needs("chromium")
def test_the_page_has_the_findings_and_their_curves(capsys):
    train(*PLANTED["Its actions are saturated"], "run_dir=sweep/a")
    [line] = diagnosed(capsys, "sweep")
    made = rlhydra.report("sweep")
    text, _ = open_in_browser()
    assert line.startswith("a: - Its actions") and line.partition("saturated. ")[2] in text
    panels = made.figures["finding_1"].axes
    assert [axes.get_title() for axes in panels] == ["train/actions_at_bounds", "train/return"]
    assert min(panels[0].lines[0].get_ydata()) > 0.9


def test_a_run_that_recorded_no_steps_or_is_damaged_is_not_called_healthy(capsys):
    shutil.copytree(TESTS / "stored/format1/sac", "run")
    assert diagnosed(capsys)[0].startswith("Nothing can be told")
    Path("run/run.json").write_text("{")
    assert diagnosed(capsys)[0].startswith("It cannot be read")
