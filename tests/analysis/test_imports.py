"""Logs that the real libraries wrote, held against what their own loaders read.

stored/logs has two short runs of Stable-Baselines3 2.9; two sets of events from PyTorch's writer
under CleanRL's names; one of those as TensorBoard's server gives it for download; and, in
loaded.json, what load_results, NumPy, read_csv and EventAccumulator made of them.
"""

import itertools
import json
import shutil
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import TESTS, cli, train
from test_report import column, make_run, table
from undrawn import undrawn

import rlhydra
from rlhydra.analysis.imported import read_imports
from rlhydra.analysis.spec import make_spec
from rlhydra.errors import ConfigError

LOGS = TESTS / "stored" / "logs"
LOADED = json.loads((LOGS / "loaded.json").read_text())
TASK = "CartPole-v1"
CHART = """"global_step","a - _step","a - ret","a - ret__MIN","a - ret__MAX","b - ret"
"100","0","1.5","1.5","1.5",""
"100","1","2.5","2.5","2.5","7"
"200","2","3","3","3","8"
"""


def imported(path, wanted="eval/return", tasks=(TASK,), **keys):
    keys = {"runs": ".", "metrics": wanted, "imported": [{"file": path, **keys}]}
    results, notes = read_imports(make_spec(None, keys), dict.fromkeys(tasks, "env_steps"))
    return [(r.settings["agent"], r.measured_by(wanted).curve) for r in results], notes


def by_step(points):
    groups = itertools.groupby(points, lambda point: point[0])
    return [[step, np.mean([value for _, value in same])] for step, same in groups]


@pytest.mark.parametrize(
    ("path", "metric", "method", "loaded"),
    [
        ("sb3", "eval/return", "Stable-Baselines3", "evaluations"),
        ("sb3", "train/return", "Stable-Baselines3", "monitor"),
        ("sb3/seed0/evaluations.npz", "eval/return", "Stable-Baselines3", "evaluations"),
        ("sb3/seed0/progress.csv", "eval/return", "Stable-Baselines3", "evaluations"),
        ("sb3/seed0/progress.csv", "train/return", "Stable-Baselines3", "progress"),
        ("sb3/seed0/events*", "train/return", "Stable-Baselines3", "progress"),
        ("cleanrl", "train/return", "CleanRL ppo", "cleanrl"),
        ("cleanrl", "eval/return", "CleanRL ppo, training return", "cleanrl"),
        ("downloads", "train/return", "CleanRL ppo", "cleanrl"),
    ],
)
def test_the_numbers_are_those_of_the_librarys_own_loader(path, metric, method, loaded):
    found, _ = imported(next(LOGS.glob(path)), metric)
    assert len(found) == (2 if path in ("sb3", "cleanrl") else 1)
    for (name, curve), seed in zip(found, LOADED.values(), strict=False):
        assert name == method
        np.testing.assert_allclose(curve, by_step(seed[loaded]), rtol=1e-6)


def test_the_events_of_our_own_runs_are_read_too():
    run = train("eval.every=200")
    [(_, curve)], _ = imported(run.tensorboard)
    assert curve[:, 0].tolist() == [200, 400, 600]
    assert curve[-1, 1] == pytest.approx(run.manifest().eval_return)


def test_each_run_of_a_chart_from_wandb_is_a_seed_and_an_unknown_metric_must_be_named():
    Path("chart.csv").write_text(CHART)
    found, notes = imported("chart.csv")
    assert [(name, curve.tolist()) for name, curve in found] == [
        ("W&B, kind unknown", [[100, 2], [200, 3]]),
        ("W&B, kind unknown", [[100, 7], [200, 8]]),
    ]
    assert any("--import-metric" in note for note in notes)
    found, _ = imported("chart.csv", method="Theirs", metric="eval/return")
    assert [name for name, _ in found] == ["Theirs"] * 2


def test_a_monitor_that_a_spreadsheet_has_saved_is_the_same():
    note = '"#{""t_start"": 17.5";" ""env_id"": ""B""}";\r\n'
    Path("m.csv").write_text(f"\ufeff{note}r;l;t\r\n5;10;0.1\r\n7;20;0.2\r\n", newline="")
    [(_, curve)], _ = imported("m.csv", tasks="AB")
    assert curve.tolist() == [[10, 5], [30, 7]]


def test_a_download_that_has_lost_its_values_is_refused():
    Path("run.csv").write_text("Wall time,Step\n1700000000.5,100\n")
    with pytest.raises(ConfigError, match="has 0 of value"):
        imported("run.csv")


def test_steps_that_go_back_replace_the_earlier_ones():
    Path("again.csv").write_text("global_step,eval/return\n1,1\n2.5,2\n3,3\n2,5\n4,6\n")
    [(_, curve)], notes = imported("again.csv")
    assert curve.tolist() == [[1, 1], [2, 5], [4, 6]] and any("go back" in note for note in notes)


def test_events_that_a_kill_cut_short_are_read_and_damaged_ones_are_refused():
    content = next(LOGS.glob("cleanrl/*/events*")).read_bytes()
    Path("events.out.tfevents.1").write_bytes(content[:-200])
    assert len(imported("events.out.tfevents.1")[0][0][1]) > 10
    at = content.rindex(b"episodic_return") + len("episodic_return") + 3
    Path("events.out.tfevents.1").write_bytes(content[:at] + b"\x07" + content[at + 1 :])
    with pytest.raises(ConfigError, match="damaged"):
        imported("events.out.tfevents.1")


class Bomb:
    def __reduce__(self):
        return Path("unpickled").touch, ()


def test_nothing_is_unpickled():
    np.savez("evaluations.npz", timesteps=[1], results=np.array([Bomb()], object))
    with pytest.raises(ConfigError, match=r"Cannot read .*evaluations.npz"):
        imported("evaluations.npz")
    assert not Path("unpickled").exists()


def test_a_log_that_names_no_task_is_told_how_to():
    file = LOGS / "sb3/seed0/evaluations.npz"
    with pytest.raises(ConfigError, match=r"does not say which task .* --import-task NAME"):
        imported(file, tasks="AB")
    assert imported(file, tasks="AB", task="B")[0]
    with pytest.raises(ConfigError, match=r"It has CartPole-v1. --import-task"):
        imported(LOGS / "sb3", tasks="A")


@undrawn
def test_training_returns_stand_beside_evaluations_and_are_never_ranked(capsys):
    for seed in range(5):
        make_run(f"ours{seed}", [1, 2 + seed / 10], env=TASK, seed=seed)
        Path(f"{seed}.csv").write_text(f"r,l,t\n50,100,1\n{60 + seed},100,2\n")
    words = [word for seed in range(5) for word in ("--import", f"{seed}.csv")]
    sb3 = "--import", LOGS / "sb3", "--import-as", "PPO"
    assert cli("report", "sweep", *words, "--import-as", "Theirs", *sb3) == 0
    assert "Theirs, training return: not ranked" in capsys.readouterr().out
    names = ["sac", "Theirs, training return (imported)", "PPO (imported)"]
    assert column("summary", "agent") == names and column("summary", "runs") == ["5", "5", "2"]
    finals = [seed["evaluations"][-1][1] for seed in LOADED.values()]
    assert float(column("summary", "mean")[2]) == pytest.approx(np.mean(finals))
    assert [(row["x"], row["y"]) for row in table("improvement")] == [(names[2], "sac")]
    assert column("paper_table", "best") == ["0"] * 3
    made = rlhydra.report(figure="sweep/report/figure.yaml")
    assert [text.get_text() for text in made.figures["paper_figure"].legends[0].texts] == names


@undrawn
def test_one_run_cannot_be_imported_as_two_seeds():
    make_run("ours", [1, 2], env=TASK)
    shutil.copytree(LOGS / "sb3/seed0", "copy")
    with pytest.raises(ConfigError, match="has the same values as"):
        rlhydra.report("sweep", imported=["copy", LOGS / "sb3/seed0/progress.csv"])


def test_labels_in_chinese_japanese_and_korean_are_drawn_or_the_font_is_named():
    if not list(Path("/usr/share/fonts").rglob("wqy-microhei*")):
        pytest.skip("needs fonts-wqy-microhei")
    make_run("ours", [1, 2])
    labels = {"groups": {"sac": "我们的方法"}, "tasks": {"A": "ふりこ 진자"}}
    made = rlhydra.report("sweep", **labels)
    assert not any("font" in caveat for caveat in made.caveats)
    with warnings.catch_warnings(action="error"):  # Matplotlib warns of each missing glyph
        made.figures["paper_figure"].savefig("again.png")
    with undrawn, mock.patch("matplotlib.font_manager.findSystemFonts", list):
        assert "fonts-wqy-microhei" in rlhydra.report("sweep", **labels).caveats[-1]
