"""Reports on a real sweep, and on run directories whose scores are set."""

import copy
import csv
import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from forked import forked_succeeds
from playwright.sync_api import sync_playwright
from support import NUMPY, cli, configure, needs, succeeds, tiny_sweep
from undrawn import undrawn

import rlhydra
from rlhydra.analysis.caveats import caveats
from rlhydra.analysis.comparison import Comparison, curve
from rlhydra.analysis.results import read_results
from rlhydra.config.parsing import to_plain

HOSTILE = '=1+1<img src=x onerror="alert(1)">|$\\frac{a}_b$ & 5% #\n*é*'
base_values = functools.cache(lambda agent: to_plain(configure(f"agent={agent}")))


def make_run(name, returns, status="finished", agent="sac", env="A", seed=0, pace=1, **keys):
    """A run with an evaluation every 100 steps. In `keys`, two underscores stand for a dot."""
    config = copy.deepcopy(base_values(agent))
    for key, value in (keys | {"env__id": env, "seed": seed}).items():
        *sections, last = key.split("__")
        functools.reduce(dict.get, sections, config)[last] = value
    folder = Path("sweep", name)
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper))
    rows = [
        {"env_steps": 100 * at, "updates": at, "seconds": pace * at, "eval/return": value}
        for at, value in enumerate(returns, 1)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    manifest = {"format_version": 1, "status": status, "progress": 100 * len(rows), "budget": 200}
    manifest["eval_return"] = returns[-1] if returns else None
    manifest["error"] = f"Traceback\nValueError: {HOSTILE[:20]}" if status == "failed" else None
    (folder / "run.json").write_text(json.dumps(manifest))
    return folder


def table(name):
    with Path(f"sweep/report/{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def column(name, key):
    return [row[key] for row in table(name)]


def open_in_browser():
    """The page's text and the widths of its pictures, once it has loaded without complaint."""
    page_file, complaints, requests = Path("sweep/report/report.html").absolute(), [], []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        for event in ("console", "pageerror", "dialog", "requestfailed"):
            page.on(event, lambda what: complaints.append(what))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(page_file.as_uri())
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        text = page.inner_text("body")
        browser.close()
    assert not complaints
    assert [url for url in requests if not url.startswith("data:")] == [page_file.as_uri()]
    return text, widths


@needs("chromium")
def test_a_real_sweep_gives_a_page_that_stands_alone_without_tensorflow(tmp_path):
    Path("mine/agent").mkdir(parents=True)
    for name, rate in (("quick", 0.1), ("slow", 0.001)):
        text = f"defaults: [td3, _self_]\nname: {name}\nlearning_rate: {rate}"
        Path(f"mine/agent/{name}.yaml").write_text(text)
    words = [text for text in NUMPY if not text.startswith("agent.name")]
    words += [
        "agent=quick,slow",
        "seed=0,1",
        "train.env_steps=200",
        "eval.every=100",
        "checkpoint.code=false",
    ]
    forked_succeeds("--config-dir=mine", *tiny_sweep(*words))
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    succeeds("report", "sweep", module="rlhydra", PYTHONPATH="")
    text, widths = open_in_browser()
    assert "4 of 4 runs count, grouped by agent, env." in text
    assert len(widths) == 6 and min(widths) > 500
    for name in ("curves_steps", "curves_time", "aggregates", "profiles", "improvement"):
        assert b"/Type3" not in Path(f"sweep/report/{name}.pdf").read_bytes()
        assert Path(f"sweep/report/{name}.png").read_bytes().startswith(b"\x89PNG")
    manifests = [json.loads(p.read_text()) for p in sorted(Path("sweep").glob("*/run.json"))]
    finals = np.reshape([manifest["eval_return"] for manifest in manifests], (2, 2))
    assert list(map(float, column("summary", "mean"))) == pytest.approx(finals.mean(1))
    frame = rlhydra.load_results("sweep", final=True)
    assert frame.groupby(["agent", "env"])["eval/return"].mean().tolist() == pytest.approx(
        finals.mean(1)
    )
    shutil.rmtree(gone := next(Path("sweep").glob("*seed=1*")))
    assert [r.status for r in read_results([Path("sweep")]) if r.path.name == gone.name] == [
        "missing"
    ]


@undrawn
def test_the_tables_hold_final_scores_and_their_statistics():
    finals = {("sac", "A"): [1, 2, 4, 9], ("sac", "B"): [10, 20, 30, 40]}
    finals |= {("td3", "A"): [0, 2, 3, 5], ("td3", "B"): [50, 60, 70, 80]}
    for (agent, env), scores in finals.items():
        for seed, score in enumerate(scores):  # with a tuned value, which is no swept key
            where = {"agent": agent, "env": env, "seed": seed, "agent__gamma": 1 / ord(env)}
            make_run(f"{agent}{env}{seed}", [1000, score], **where)
    assert cli("report", "sweep", "--reference", "A=0,10", "--reference=B=0,100") == 0
    first = table("summary")[0]
    bounds = [float(first.pop(name)) for name in ("ci_low", "ci_high")]
    assert bounds == pytest.approx(4 + np.array([-1, 1]) * 3.182446 * np.sqrt(38 / 3 / 4))
    assert first == {
        "agent": "sac",
        "env": "A",
        "runs": "4",
        "mean": "4.0",
        "median": "3.0",
        "iqm": "3.0",
    }
    assert column("aggregates", "agent") == ["td3", "sac"]
    assert list(map(float, column("aggregates", "iqm"))) == pytest.approx([0.475, 0.275])
    assert list(map(float, column("aggregates", "mean"))) == pytest.approx([0.45, 0.325])
    assert float(*column("improvement", "probability")) == pytest.approx((6.5 / 16 + 1) / 2)


@undrawn
def test_runs_without_a_final_score_are_listed_and_never_counted(capsys):
    make_run("good", [5, 1])
    make_run("copy", [5, 1])
    make_run("failed", [900], "failed", seed=1)
    make_run("running", [900], "running", seed=2)
    make_run("waiting", [], "pending", agent="td3")
    (make_run("torn", [9, 9], seed=3) / "metrics.jsonl").write_text('{"env_st\n')
    (make_run("emptied", [9, 9], seed=4) / "metrics.jsonl").write_text("")
    (make_run("headless", [9, 9], seed=5) / "run.json").unlink()
    assert cli("report", "sweep") == 0
    assert [list(row.values()) for row in table("summary")] == [
        ["sac", "A", "1", "1.0", "1.0", "1.0", "", ""],
        ["td3", "A", "0", "", "", "", "", ""],
    ]
    assert {row["run"]: row["state"] for row in table("left_out")} == {
        **{"good": "duplicate", "failed": "failed", "running": "running", "waiting": "pending"},
        **dict.fromkeys(["torn", "emptied", "headless"], "unreadable"),
    }
    said = capsys.readouterr().out
    assert "7 of 8 runs are left out" in said and "One seed gives no interval: sac on A" in said
    assert "td3 on A lacks seed 1, 2" in said
    frame = rlhydra.load_results("sweep", final=True)
    assert len(frame) == 8 and frame["eval/return"].dropna().tolist() == [1, 1]


def test_a_sweep_in_which_nothing_has_finished_still_has_a_report():
    make_run("a", [3], "running")
    assert cli("report", "sweep") == 0
    assert column("left_out", "detail") == ["at 100 of 200 env_steps"]
    assert [path.name for path in Path("sweep/report").glob("*.png")] == ["unfinished.png"]


@undrawn
def test_swept_keys_are_found_and_group_by_overrides_them(capsys):
    for at, (rate, hidden, seed) in enumerate(np.ndindex(2, 2, 2)):
        keys = {"agent__learning_rate": [1e-4, 1e-2][rate], "agent__hidden": [8] * (hidden + 1)}
        make_run(str(at), [0, at], seed=seed, logging__every=at + 1, **keys)
    assert cli("report", "sweep") == 0
    assert list(table("summary")[0])[:3] == ["agent.hidden", "agent.learning_rate", "env"]
    assert column("summary", "mean") == ["0.5", "4.5", "2.5", "6.5"]
    assert Path("sweep/report/score_by_agent_hidden.pdf").exists()
    Path("sweep/report/notes.txt").write_text("mine")
    assert cli("report", "sweep", "--group-by", "agent.learning_rate") == 0
    assert column("summary", "mean") == ["1.5", "5.5"]
    assert "pools runs that differ in agent.hidden" in capsys.readouterr().out
    assert not Path("sweep/report/score_by_agent_hidden.pdf").exists()
    assert Path("sweep/report/notes.txt").read_text() == "mine"
    assert cli("report", "sweep", "--group-by", "agent.learning_rat") == 2
    assert "did you mean agent.learning_rate?" in capsys.readouterr().err
    frame = rlhydra.load_results("sweep")
    assert len(frame) == 16
    assert frame.groupby("agent.hidden")["eval/return"].max().to_dict() == {"[8]": 5, "[8, 8]": 7}


def test_agents_that_had_different_tasks_or_budgets_are_pointed_out():
    make_run("a", [1, 2], agent="sac", env__kwargs__gravity=1)
    make_run("b", [1, 2], agent="td3", train__env_steps=999)
    said = list(caveats(Comparison(read_results([Path("sweep")]), None, {})))
    assert said[-1].endswith("also differ in env.kwargs.gravity; train.env_steps.")


def test_a_curve_covers_only_what_every_run_has_reached():
    make_run("quick", [0, 10, 20, 30], pace=1)
    make_run("slow", [0, 100, 200], pace=2, seed=1)
    runs = read_results([Path("sweep")])
    places, found = curve(runs, "env_steps")
    assert (places.tolist(), found.value.tolist()) == ([100, 200, 300], [0, 55, 110])
    places, found = curve(runs, "seconds")
    assert (places.tolist(), found.value.tolist()) == ([2, 3, 4], [5, 35, 65])
    margins = 12.706205 * np.array([5, 15, 35])  # Student's t for one degree of freedom
    assert found.high - found.value == pytest.approx(margins)
    assert found.value - found.low == pytest.approx(margins)


@needs("chromium")
def test_config_values_stay_text_in_every_format():
    for at, value in enumerate([HOSTILE, "_plain", -1]):
        make_run(f"<b>{at}", [at, 1], env="<script>$^$", env__kwargs__note=value)
    make_run("failed", [], "failed", env="<script>$^$", env__kwargs__note=-1, seed=1)
    assert cli("report", "sweep") == 0
    text, widths = open_in_browser()
    assert HOSTILE.replace("\n", " ") in text and min(widths) > 500
    assert column("summary", "env.kwargs.note") == ["-1", f"'{HOSTILE}", "_plain"]
    assert (
        r'=1+1\textless{}img src=x onerror="alert(1)"\textgreater{}\textbar{}'
        r"\$\textbackslash{}frac\{a\}\_b\$ \& 5\% \# {*}é{*} &"
    ) in Path("sweep/report/summary.tex").read_text()
    assert r"\>\|\$\\frac{a}\_b\$ \& 5% # \*é\* |" in Path("sweep/report/summary.md").read_text()


def test_a_folder_without_runs_is_an_error(capsys):
    assert cli("report", ".") == 1
    assert "neither a run nor a folder with runs" in capsys.readouterr().err
