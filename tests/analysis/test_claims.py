"""What reports claim: seeded simulations of their error rates, and the runs that they compare."""

import itertools
import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import cli
from test_report import column, make_run, table
from undrawn import undrawn

import rlhydra
from rlhydra.analysis.caveats import study_caveats
from rlhydra.analysis.comparison import Comparison, curve
from rlhydra.analysis.paper import paper_tables
from rlhydra.analysis.results import Result
from rlhydra.analysis.scales import Scale
from rlhydra.analysis.spec import make_spec
from rlhydra.analysis.study import Study
from rlhydra.analysis.tables import make_tables
from rlhydra.errors import ConfigError

SHAPES = {  # each with a standard deviation of 1
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size) / np.sqrt(np.e * (np.e - 1)),
    "two humps": lambda rng, size: rng.choice([-0.96, 0.96], size) + rng.normal(0, 0.28, size),
}


def generator(*case):
    return np.random.default_rng(zlib.crc32(repr(case).encode()))


def result(method, task, seed, scores):
    rows = [{"env_steps": at, "eval/return": score} for at, score in enumerate(scores, 1)]
    settings = {"agent": f"m{method:02}", "env": f"t{task}", "seed": seed}
    return Result(Path(f"{method},{task},{seed}"), "finished", settings=settings, rows=rows)


def compare(scores):
    """By method, task and seed."""
    results = [result(*place, [score]) for place, score in np.ndenumerate(scores)]
    return Comparison(results, None, {f"t{task}": Scale(0, 1, "") for task in range(5)})


def winners(comparison):
    verdicts = {pair: comparison.verdicts[*pair].words for pair in comparison.improvements}
    return {pair[words[0] == "y"].name for pair, words in verdicts.items() if "better" in words}


def bold(comparison):
    pairs = itertools.product(comparison.groups, comparison.envs)
    return {group.name for group, env in pairs if comparison.is_clearly_best(group, env)}


SIZES = [  # groups, tasks, seeds and reports
    *((2, 1, 10, 100), (2, 5, 3, 60), (2, 5, 5, 40), (3, 1, 10, 40)),
    *((5, 5, 3, 15), (8, 1, 5, 30), (8, 5, 5, 8), (12, 1, 10, 10), (12, 5, 3, 8)),
]


def test_equal_methods_seldom_have_a_winner():
    """Each case would show a missing correction, and all together tell 5% from 10%."""

    def most(reports):  # that a rate of 5% gives
        return stats.binom.isf(0.002, reports, 0.05)

    claims = []
    for shape, (*size, reports) in itertools.product(SHAPES, SIZES):
        comparisons = map(compare, SHAPES[shape](generator(shape, *size), (reports, *size)))
        claims += (found := [(bool(winners(one)), bool(bold(one))) for one in comparisons])
        assert np.sum(found, 0).max() <= most(reports), (shape, size)
    assert np.sum(claims, 0).max() <= most(len(claims)) < stats.binom.ppf(0.01, len(claims), 0.1)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_way_to_deal_out_the_same_scores_gives_at_most_5_percent_of_winners(shape):
    """Among equal methods each is as likely, so this is the rate itself and no estimate."""
    scores = SHAPES[shape](generator(shape), 10)
    deals = itertools.combinations(range(10), 5)
    found = [compare([[scores[[*deal]]], [np.delete(scores, deal)]]) for deal in deals]
    assert 0 < np.mean([bool(winners(one) | bold(one)) for one in found]) <= 0.05


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("tasks", "reports"), [(1, 300), (5, 20)])
def test_five_seeds_find_a_lead_of_three_deviations(shape, tasks, reports):
    drawn = SHAPES[shape](generator(shape, tasks), (reports, 2, tasks, 5))
    drawn[:, 1] += 3
    comparisons = list(map(compare, drawn))
    assert np.mean([winners(comparison) == {"m01"} for comparison in comparisons]) >= 0.9
    assert np.mean([bold(comparison) == {"m01"} for comparison in comparisons]) >= 0.9


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_the_intervals_of_tables_and_bands_cover_the_mean(seeds):
    rng, bands = generator(seeds), []
    for scores in rng.normal(size=(10, seeds, 200)):
        _, found = curve([result(0, 0, *run) for run in enumerate(scores)], "env_steps")
        bands.append((found.low <= 0) & (found.high >= 0))
    assert 0.93 <= np.mean(bands) <= 0.97
    comparisons = map(compare, rng.normal(size=(300, 1, 5, seeds)))
    cells = [c.final(*c.groups, env) for c in comparisons for env in c.envs]
    assert 0.93 <= np.mean([cell.low <= 0 <= cell.high for cell in cells]) <= 0.97


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize(
    ("means", "deviations"),
    [([0] * 5, [1] * 5), ([0, 1, 2, 3, 4], [0.1, 3, 0.2, 1, 0.1]), ([0, 10, 15, 40, 99], [1] * 5)],
)
def test_the_aggregates_intervals_cover_the_truth(means, deviations, seeds):
    rng = generator(means, seeds)
    many = rng.normal(means, deviations, (100_000, 5))
    truths = {"iqm": stats.trim_mean(many, 0.25, None), "median": np.median(means)}
    drawn = rng.normal(means, deviations, (200, 1, seeds, 5)).swapaxes(2, 3)
    found = [next(iter(compare(scores).aggregates.values())) for scores in drawn]
    for name, truth in (truths | {"mean": np.mean(means)}).items():
        assert np.mean([one[name].low <= truth <= one[name].high for one in found]) >= 0.9, name


@pytest.mark.parametrize(("tasks", "seeds", "lead"), [(1, 3, 1), (1, 5, 3), (5, 3, 1)])
def test_the_probability_of_improvements_interval_covers_the_truth(tasks, seeds, lead):
    covered = []
    for scores in generator(tasks, seeds).normal(size=(150, 2, tasks, seeds)):
        scores[0] += lead
        [((x, _), found)] = compare(scores).improvements.items()
        truth = stats.norm.cdf((lead if x.name == "m00" else -lead) / np.sqrt(2))
        covered.append(found.low <= truth <= found.high)
    assert np.mean(covered) >= 0.93


def improvements(scores):
    found = make_tables(compare(scores))["improvement"]
    return [dict(zip(found.columns, row, strict=True)) for row in found.rows]


def test_a_p_value_is_scipys_with_holms_correction():
    scores = generator().normal([[[4]], [[2]], [[0]]], 1, (3, 1, 6))
    plain = [
        stats.permutation_test((x[0], y[0]), lambda x, y: x.mean() - y.mean()).pvalue
        for x, y in itertools.combinations(scores, 2)
    ]
    expected = np.maximum.accumulate(np.sort(plain) * [3, 2, 1])
    assert sorted(row["p_value"] for row in improvements(scores)) == pytest.approx(expected)


def test_runs_are_relabelled_only_within_their_task():
    scores = np.array([[[4, 5, 6], [104, 105, 106]], [[1, 2, 3], [101, 102, 103]]])
    assert improvements(scores)[0]["p_value"] == pytest.approx(2 / 20**2)


@pytest.mark.parametrize(
    ("groups", "tasks", "needed"), [(2, 1, 4), (2, 2, 3), (3, 1, 5), (8, 1, 7)]
)
def test_the_seeds_that_are_said_to_be_needed_are_just_enough(groups, tasks, needed):
    def apart(seeds):
        return improvements(
            generator().normal(100 * np.c_[:groups][:, None], 1, (groups, tasks, seeds))
        )

    assert {(row["verdict"], row["seeds_needed"]) for row in apart(needed - 1)} == {
        ("too few seeds", needed)
    }
    assert {row["verdict"] for row in apart(needed)} == {"x is better"}


def two_agents(seeds, **of_sac):
    for seed in range(seeds):
        make_run(f"sac{seed}", [0, 100 + seed], seed=seed, **of_sac)
        make_run(f"td3{seed}", [0, seed], agent="td3", seed=seed)


def study(**keys):
    return Study(make_spec(None, {"runs": "sweep", **keys}))


def test_the_metrics_of_a_report_share_its_error_rate():
    two_agents(4)
    for file in Path("sweep").glob("*/metrics.jsonl"):
        file.write_text(file.read_text().replace("}", ', "other": 1}'))
    assert winners(study().first) == bold(study().first) == {"sac"}
    both = study(metrics=["eval/return", "other"])
    assert winners(both.first) == bold(both.first) == set()
    assert sum("takes at least 5 seeds" in caveat for caveat in study_caveats(both)) == 2


def test_a_method_does_not_win_by_failing_on_its_bad_seeds():
    two_agents(5)
    make_run("td3 failed", [], "failed", agent="td3", seed=5)
    assert winners(study().first) == {"sac"}
    for seed in range(5, 10):
        make_run(f"sac{seed}", [], "failed", seed=seed)
    found = study()
    assert winners(found.first) == bold(found.first) == set()
    assert paper_tables(found)[0].rows[0][:3] == ["A", "sac", "5 (5 more failed)"]


def test_no_method_wins_by_having_an_easier_task():
    two_agents(5, env__kwargs__gravity=1)
    comparison = study().first
    assert (comparison.verdicts[*comparison.groups].words, bold(comparison)) == (
        "tasks differ",
        set(),
    )
    assert winners(study(group_by=["agent", "env.kwargs.gravity"]).first) == {"sac, gravity=1"}


def test_a_key_gets_no_credit_for_an_easier_task_that_came_with_it():
    for tau, gravity in ((0.1, 1), (0.2, 1), (0.2, 2)):
        for seed in range(5):
            score, name = 100 * tau * gravity + seed, f"{tau}-{gravity}-{seed}"
            make_run(name, [0, score], seed=seed, agent__tau=tau, env__kwargs__gravity=gravity)
    comparison = study().first
    best, second, last = comparison.ranked
    assert "gravity=2" in best.name and comparison.verdicts[best, last].words == "tasks differ"
    assert (
        comparison.verdicts[best, second].words
        == comparison.verdicts[second, last].words
        == "x is better"
    )


def test_imported_results_are_judged_like_our_own():
    for seed in range(5):
        make_run(str(seed), [0, seed], seed=seed)
    for seeds, verdict in ((2, "too few seeds"), (5, "x is better")):
        rows = "".join(f"Theirs,A,{seed},900,{100 + seed}\n" for seed in range(seeds))
        Path("theirs.csv").write_text(f"method,task,seed,step,value\n{rows}")
        comparison = study(imported="theirs.csv").first
        assert comparison.verdicts[*comparison.ranked].words == verdict
        assert [row[-1] for row in make_tables(comparison)["summary"].rows] == ["200", "900"]


def pause(run):
    manifest = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(manifest | {"budget": manifest["progress"]}))


@undrawn
def test_a_paused_run_is_not_compared_with_a_finished_one():
    pause(make_run("paused", [1] * 4, train__env_steps=2000, train__stop_at=400))
    assert study().first.results[0].counts  # nothing has gone further
    make_run("whole", [2] * 20, agent="td3", train__env_steps=2000, train__stop_at=2000)
    assert cli("report", "sweep") == 0
    assert column("summary", "mean") == ["", "2.0"]
    assert [list(row.values()) for row in table("left_out")] == [
        ["paused", "paused", "by train.stop_at, at 400 of 2,000 env_steps"]
    ]
    assert rlhydra.load_results("sweep", final=True)["eval/return"].dropna().tolist() == [2]


@undrawn
def test_every_table_shows_the_steps_where_they_differ():
    for seed in range(2):
        make_run(f"sac{seed}", [9] * (4 + seed), seed=seed)
        make_run(f"td3{seed}", [1] * 20, agent="td3", seed=seed)
    assert cli("report", "sweep") == 0
    for name in ("summary", "aggregates", "paper_table"):
        assert column(name, "steps") == ["400 to 500", "2000"]
        assert "400 to 500" in Path(f"sweep/report/{name}.tex").read_text()
    [row] = table("improvement")
    assert (row["steps_x"], row["steps_y"]) == ("400 to 500", "2000")


def test_references_name_tasks_by_their_labels_too():
    make_run("a", [1, 2])
    make_run("b", [1, 2], env="B")
    Path("mine.csv").write_text("task,low,high\nReach,-5,5\n")
    keys = {"references_file": "mine.csv", "references": {"Push": [0, 7]}}
    scales = study(tasks={"A": "Reach", "B": "Push"}, **keys).first.scales
    assert {env: scale[:2] for env, scale in scales.items()} == {"A": (-5, 5), "B": (0, 7)}
    assert study(references_file="mine.csv", tasks={"A": "Reach"}).first.scales["B"][:2] == (1, 2)


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ("A,0,1\nb,0,1", {}, "mine.csv: task b: the runs are on A, B"),
        ("A,0,1\nReach,0,2", {"A": "Reach"}, "by its name and by its label"),
        ("Reach,0,1", {"A": "Reach", "B": "Reach"}, "two of them have the label Reach"),
        ("B,0,1", {"A": "B"}, "the label B is the name of another task"),
    ],
)
def test_a_reference_that_fits_no_task_or_several_is_refused(rows, labels, message):
    make_run("a", [1, 2])
    make_run("b", [1, 2], env="B")
    Path("mine.csv").write_text(f"task,low,high\n{rows}\n")
    with pytest.raises(ConfigError, match=message):
        study(references_file="mine.csv", tasks=labels)
