"""Scores by a curve's mean height, and by the steps to a value."""

import numpy as np
import pytest
from support import cli
from test_report import column, make_run, table
from undrawn import undrawn

import rlhydra
from rlhydra.errors import ConfigError
from rlhydra.runs.scores import Score, Window

CURVE = np.array([[100, 0], [200, 10], [400, 4]], float)


@pytest.mark.parametrize(
    ("text", "window", "falling", "expected"),
    [
        ("final", (100, 200, 400), False, 4),
        ("auc", (100, 400, 400), False, (5 * 100 + 7 * 200) / 300),
        ("auc", (150, 300, 400), False, (7.5 * 50 + 8.5 * 100) / 150),
        ("steps_to:4", (100, 400, 400), False, 200),
        ("steps_to:10", (100, 400, 400), False, 200),
        ("steps_to:11", (100, 400, 900), False, 900),
        ("steps_to:10", (100, 150, 150), False, 150),
        ("steps_to:4", (100, 400, 400), True, 100),
    ],
)
def test_a_score_is_as_worked_out_by_hand(text, window, falling, expected):
    assert Score.parse(text, "score").of(CURVE, Window(*window), falling) == pytest.approx(expected)


@pytest.mark.parametrize("text", ["best", "steps_to", "steps_to:", "steps_to:nan", "auc:3"])
def test_an_unknown_score_is_refused(text):
    with pytest.raises(ConfigError, match="needs final, auc or steps_to:VALUE"):
        Score.parse(text, "score")


def make_runs():
    """sac is quick and ends lower. One seed of td3 never gets to 5, and is short as well."""
    for seed in range(5):
        make_run(f"sac{seed}", [6, 6 + seed / 10, 6, 6], seed=seed)
        make_run(f"td3{seed}", [0, 0, 9, 9] if seed else [0, 0, 1], agent="td3", seed=seed)


@undrawn
def test_the_mean_height_is_over_the_steps_that_all_runs_share(capsys):
    make_runs()
    assert cli("report", "sweep") == 0
    columns = list(table("summary")[0])
    assert cli("report", "sweep", "--score", "auc") == 0
    assert "from step 100 to 300, which all runs share" in capsys.readouterr().out
    assert list(table("summary")[0]) == columns
    assert list(map(float, column("summary", "mean"))) == pytest.approx(
        [6.1, (4 * 2.25 + 0.25) / 5]
    )
    assert column("paper_table", "best") == ["1", "0"]


@undrawn
def test_a_run_that_never_reaches_the_value_is_counted_and_is_never_quick():
    make_runs()
    made = rlhydra.report("sweep", score="steps_to:5")
    assert column("summary", "runs") == ["5", "5"]
    assert list(map(float, column("summary", "mean"))) == [100, 300]
    assert (
        column("reached", "never_reached") == column("paper_table", "never_reached") == ["0", "1"]
    )
    assert column("paper_table", "best") == ["1", "0"]
    assert (table("improvement")[0]["x"], table("improvement")[0]["verdict"]) == (
        "sac",
        "x is better",
    )
    assert "(1 never)" in (made.path / "paper_table.tex").read_text()
    assert any("never reach 5: 1 of 5 of td3" in caveat for caveat in made.caveats)


@undrawn
def test_curves_without_a_shared_stretch_have_no_mean_height():
    make_run("a", [1])
    make_run("b", [1, 2], seed=1)
    with pytest.raises(ConfigError, match="share no stretch"):
        rlhydra.report("sweep", score="auc")


@undrawn
def test_a_method_that_was_stopped_early_is_not_beaten_by_one_that_took_longer():
    for seed in range(6):
        make_run(f"short{seed}", [1, 4], seed=seed)
        make_run(f"slow{seed}", [0] * 8 + [5, 5], agent="td3", seed=seed)
    rlhydra.report("sweep", score="steps_to:5")
    assert column("summary", "mean") == ["200.0"] * 2 and column("paper_table", "best") == ["0"] * 2
