"""Reports by any metric, from a figure's file, and beside other people's results."""

import csv
import itertools
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats
from support import cli, needs
from test_report import HOSTILE, column, make_run, open_in_browser, table
from undrawn import undrawn

import rlhydra
from rlhydra.analysis.imported import read_imports
from rlhydra.analysis.spec import Spec, make_spec
from rlhydra.analysis.statistics import smoothed
from rlhydra.analysis.study import Study
from rlhydra.errors import ConfigError

FIGURE = f"""
runs: ../sweep
metrics:
  - {{name: eval/success, label: Success rate, limits: [0, 1]}}
  - eval/return
groups:
  td3: {{label: {json.dumps(HOSTILE)}, color: "#AA3377"}}
  sac: 1e-3
tasks: {{B: Push, A: Reach}}
smoothing: 3
imported: theirs.csv
lines: [{{label: Expert, value: 120, metric: eval/return, task: A}}]
"""
HEADER = "method,task,seed,step,value\n"
LEVELS = {"sac": 0.8, "td3": 0.45, "DrQ": 0.5}


def add_metric(folder, name, values):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    lines = (json.dumps(row | {name: value}) for row, value in zip(rows, values, strict=True))
    (folder / "metrics.jsonl").write_text("\n".join(lines) + "\n")


def make_study():
    """Three methods on two tasks; returns each one's final success rates and returns."""
    rng, finals, theirs = np.random.default_rng(0), {}, ["metric," + HEADER]
    for (method, level), env, seed in itertools.product(LEVELS.items(), "AB", range(5)):
        rates = level * (1 - 0.7 ** np.arange(10)) + rng.uniform(0, 0.15, 10)
        returns = 100 * rates + rng.normal(0, 3, 10)
        finals.setdefault((method, env), []).append((rates[-1], returns[-1]))
        if method != "DrQ":
            run = make_run(f"{method}{env}{seed}", list(returns), agent=method, env=env, seed=seed)
            add_metric(run, "eval/success", rates)
            continue
        for name, values in (("eval/success", rates), ("eval/return", returns)):
            task = "Push" if env == "B" else env
            theirs += [
                f"{name},DrQ,{task},{seed},{100 * at},{v}\n" for at, v in enumerate(values, 1)
            ]
    Path("paper").mkdir()
    Path("paper/theirs.csv").write_text("".join(theirs))
    Path("paper/figure.yaml").write_text(FIGURE)
    return finals


@needs("chromium")
@needs("pdflatex")
def test_one_file_gives_the_papers_figure_and_table():
    finals = make_study()
    made = rlhydra.report(figure="paper/figure.yaml")
    methods = {f"'{HOSTILE}": "td3", "1e-3": "sac", "DrQ (imported)": "DrQ"}
    found = table("paper_table")
    order = [(row["task"], methods[row["method"]]) for row in found[::2]]
    assert order == list(itertools.product("BA", methods.values()))
    for row in found:
        scores = np.array(finals[methods[row["method"]], row["task"]])[
            :, int("return" in row["metric"])
        ]
        assert float(row["mean"]) == pytest.approx(scores.mean())
        bounds = [float(row[bound]) for bound in ("ci_low", "ci_high")]
        assert bounds == pytest.approx(stats.ttest_1samp(scores, 0).confidence_interval())
        assert (row["seeds"], row["best"]) == ("5", str(int(row["method"] == "1e-3")))

    figure = made.figures["paper_figure"]
    assert [(axes.get_title(), axes.get_ylabel()) for axes in figure.axes] == [
        *(("Push", "Success rate"), ("Reach", ""), ("Push", "Evaluation return"), ("Reach", ""))
    ]
    assert figure.axes[0].lines[0].get_color() == "#AA3377"
    assert figure.axes[1].lines[1].get_ydata()[-1] == pytest.approx(
        np.mean(finals["sac", "A"], 0)[0]
    )
    assert [len(axes.lines) for axes in figure.axes] == [3, 3, 3, 4]
    assert figure.legends[0].texts[-1].get_text() == "Expert (imported)"
    assert b"/MediaBox [ 0 0 486 " in Path("sweep/report/paper_figure.pdf").read_bytes()

    inputs = "".join(rf"\input{{{path}}}\par " for path in Path("sweep/report").glob("*.tex"))
    Path("paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
        r"\begin{figure*}\includegraphics{sweep/report/paper_figure}\end{figure*}"
        + inputs
        + r"\end{document}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], input=b"", capture_output=True)
    assert done.returncode == 0, done.stdout
    text, _ = open_in_browser()
    assert HOSTILE.replace("\n", " ") in text and "DrQ: imported, and not run here" in text

    again = Study(make_spec(Path("sweep/report/figure.yaml"), {}))
    assert again.filled_in() == Study(make_spec(Path("paper/figure.yaml"), {})).filled_in()


@undrawn
def test_any_metric_is_reported_and_an_unknown_one_lists_the_others(capsys):
    for seed, agent in itertools.product(range(4), ["sac", "td3"]):
        run = make_run(f"{agent}{seed}", [0, seed], agent=agent, seed=seed)
        add_metric(run, "loss/critic", [99, seed + 10 * (agent == "sac")])
    make_run("without", [0, 0], seed=9)
    assert cli("report", "sweep", "--metric", "loss/critc") == 2
    assert "There are: eval/return, loss/critic" in capsys.readouterr().err
    assert cli("report", "sweep", "--lower-is-better=loss/critic") == 0
    assert column("summary", "mean") == ["11.5", "1.5"]
    assert column("left_out", "detail") == ["it has no loss/critic"]
    [row] = table("improvement")
    assert [row[key] for key in ("x", "probability", "seeds_x", "verdict")] == [
        *("td3", "1.0", "4", "x is better")
    ]
    assert column("paper_table", "best") == ["0", "1"]

    file = Path("sweep/report/figure.yaml")
    file.write_text(edited := file.read_text().replace("label: sac", "label: Mine"))
    assert cli("report", "--figure", file) == 0
    assert column("paper_table", "method") == ["Mine", "td3"] and file.read_text() == edited
    assert cli("report", "sweep") == 0
    assert Path("sweep/report/figure.edited.yaml").read_text() == edited
    assert column("improvement", "verdict") == ["no clear difference"]


def study(**keys):
    return Study(make_spec(None, {"runs": "sweep", **keys}))


def test_three_seeds_that_lie_apart_are_too_few_for_a_claim():
    for seed, agent in itertools.product(range(3), ["sac", "td3"]):
        make_run(f"{agent}{seed}", [seed + 100 * (agent == "sac")], agent=agent, seed=seed)
    comparison = study().first
    assert comparison.verdicts[*comparison.groups].words == "too few seeds"
    assert not any(comparison.is_clearly_best(group, "A") for group in comparison.groups)


@undrawn
def test_two_swept_numbers_give_a_heat_map_and_where_chooses_runs():
    for at, (tau, gamma) in enumerate(itertools.product([0.001, 0.01], [0.9, 0.95, 0.99])):
        make_run(str(at), [at], agent__tau=tau, agent__gamma=gamma)
    [axes, _] = rlhydra.report("sweep").figures["heat_map"].axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("agent.gamma", "agent.tau")
    assert axes.images[0].get_array().tolist() == [[0, 1, 2], [3, 4, 5]]
    chosen = study(where={"agent.tau": "1e-2", "agent.gamma": [0.9, 0.99]}).first
    assert [run.score for run in chosen.results] == [3, 5]


def test_the_suites_have_published_scales_and_the_users_own_win():
    suites = {"Pong": ("atari", "game"), "cheetah-run": ("dmc", "task")}
    for name, (suite, key) in suites.items():
        keys = {f"env__kwargs__{key}": name, "env__label": name}
        run = make_run(name, [1, 2], env=None, **keys)
        values = yaml.safe_load((run / "config.yaml").read_text())
        values["env"]["_target_"] = f"rlhydra.envs.suites.{suite}.make"
        (run / "config.yaml").write_text(yaml.safe_dump(values))
    for at, env in enumerate(["ALE/MsPacman-v5", "Hopper-v5", "Mine"]):
        make_run(str(at), [1, 2], env=env)
    Path("mine.csv").write_text("task,low,high\nMine,-5,5\n")
    scales = study(references_file="mine.csv").first.scales
    assert {env: scale[:2] for env, scale in scales.items()} == {
        **{"Pong": (-20.7, 14.6), "ALE/MsPacman-v5": (307.3, 6951.6), "cheetah-run": (0, 1000)},
        **{"Hopper-v5": (-20.272305, 3234.3), "Mine": (-5, 5)},
    }
    assert "DQN Zoo" in scales["Pong"].source and scales["Mine"].source == "mine.csv"


def test_every_game_with_a_human_score_is_one_of_ales():
    import ale_py
    import gymnasium

    gymnasium.register_envs(ale_py)
    with Path(rlhydra.__file__).with_name("analysis").joinpath("atari_scores.csv").open() as file:
        games = [row["task"] for row in csv.DictReader(file)]
    assert len(games) == 57 and all(f"ALE/{game}-v5" in gymnasium.registry for game in games)


def test_smoothing_is_centred_and_keeps_the_ends():
    assert smoothed(np.array([0.0, 3, 0, 9, 3, 30]), 5).tolist() == [0, 1, 3, 9, 14, 30]


def imported(content):
    Path("theirs.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    results, _ = read_imports(Spec(imported=["theirs.csv"]), {"A": "env_steps"})
    return [(r.settings["agent"], [tuple(row.values()) for row in r.rows]) for r in results]


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "é,A,0,200,-2.5\né,A,0,100,1\né,Other,0,100,7",
        "\ufeffMethod;Task;Seed;Step;Value;\r\n\r\né;A;0;1e2;1;\r\né;A;0;200.0;\u22122.5;\r\n;;;;;\r\n",
        'value\tnote\tstep\tseed\ttask\tmethod\n1\t"a,b"\t100\t0\tA\té\n-2.5\t\t200\t0\t A \t"é"\n',
    ],
)
def test_a_csv_as_people_save_it_gives_the_same_results(content):
    assert imported(content) == [("é", [(100, 1), (200, -2.5)])]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Our results\n" + HEADER, "first row is Our results. It needs the columns method"),
        (HEADER + 'x,A,0,"1,000",1', "line 2: step is '1,000'"),
        (HEADER + "x,A,0,100,1,5", "line 2: has more cells"),
        (HEADER + "x,A,0,100,nan", "value is 'nan'"),
        (HEADER + "x,A,0,100", "value is empty"),
        (HEADER + "x,A,0,100,1\nx,A,0,100,2", "x on A has a second eval/return"),
        (HEADER + "x,a,0,100,1", "no row for a task of the runs, which are A. It has a"),
        (HEADER.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_csv_that_could_be_misread_is_refused_with_its_line(content, message):
    with pytest.raises(ConfigError, match=message):
        imported(content)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("smothing: 3", "did you mean smoothing"),
        ("groups: {td3: TD3}", "no such group. There are: sac"),
        ("groups:\n  sac:\n    color: #0072B2", "needs quotes"),
        ("tasks: {B: b}", "the runs are on A"),
        ("where: {agent: ppo}", "no run has ppo; they have sac"),
        ("x_limits: [5, 1]", "LOW below HIGH"),
        ("width: wide", "one_column, two_columns"),
        ("metrics: [", "Cannot read"),
    ],
)
def test_a_mistake_in_a_figures_file_is_named(text, message, capsys):
    make_run("a", [1, 2])
    Path("figure.yaml").write_text(f"runs: sweep\n{text}")
    assert cli("report", "--figure", "figure.yaml") == 2
    assert message in capsys.readouterr().err
