"""Population-based training."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from fakes import NO_CODE, Killed, here, succeeded, trained
from forked import forked_succeeds
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from support import (
    NUMPY,
    TESTS,
    cli,
    fitted,
    in_background,
    result,
    shared_folder,
    strays,
    succeeds,
    tiny_sweep,
    wait_until,
)

from rlhydra.analysis.family_tree import family_tree
from rlhydra.config.composition import compose_config
from rlhydra.launchers.roles.learner_process import run_here
from rlhydra.launchers.sweeps.evolution import (
    PopulationSettings,
    exploit_and_explore,
    initial_members,
)
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.population import Member, Population
from rlhydra.system.locks import Lock

SETTINGS = PopulationSettings(8, None, "eval/return", 0.25, 0.25, [0.8, 1.2], [])
RANGES = {
    "rate": FloatDistribution(1e-4, 1, log=True),
    "tau": CategoricalDistribution(["0.3", "0.1", "0.2", "0.4"]),
    "clip": IntDistribution(2, 10, step=2),
}
PBT = tiny_sweep(
    *NUMPY,
    NO_CODE,
    "hydra/sweeper=pbt",
    "hydra.sweeper.population=2",
    "hydra.sweeper.interval=200",
    "agent.learning_rate=tag(log,interval(1e-5,1e-1))",
    "agent.exploration_noise=choice(0.05,0.1,0.3)",
    "eval.every=0",
    "env.eval_kwargs.evaluation=true",
)
# The first rates are too small to learn, and each copy takes ten times its parent's, so copies win.
CLIMBING = [
    *PBT,
    "hydra.sweeper.first=['agent.learning_rate=interval(1e-4,2e-4)']",
    "hydra.sweeper.factors=[10]",
    "hydra.sweeper.resample_chance=0",
]
TWO_GENERATIONS = [*CLIMBING, "train.env_steps=400"]
STORED = TESTS / "stored" / "format2" / "population"


def test_the_worst_quarter_copies_the_best_and_changes_values_within_their_ranges():
    values = {"rate": 0.9, "tau": 0.2, "clip": 10.0}
    members = [Member(at, values, 100, score) for at, score in enumerate([3, 0, 7, 4, 1, 6, 5, 2])]
    rng = np.random.default_rng(0)
    broods = [exploit_and_explore(members, RANGES, SETTINGS, rng) for _ in range(500)]
    for at in (0, 2, 3, 5, 6, 7):
        assert all(brood[at] == Member(at, values) for brood in broods)
    children = [brood[at] for brood in broods for at in (1, 4)]
    assert np.bincount([child.parent for child in children])[[2, 5]] == pytest.approx(
        [500, 500], abs=50
    )

    def shares(key, *found):
        return [np.mean([child.values[key] == value for child in children]) for value in found]

    assert shares("rate", 0.72, 1) == pytest.approx([0.375, 0.375], abs=0.05)
    assert shares("tau", 0.1, 0.2, 0.3, 0.4) == pytest.approx([0.44, 0.06, 0.44, 0.06], abs=0.05)
    assert shares("clip", 8, 10) == pytest.approx([0.8, 0.05], abs=0.05)
    rates = np.log10([member.values["rate"] for member in initial_members(RANGES, 1000, rng)])
    assert np.percentile(rates, [0, 25, 50, 100]) == pytest.approx([-4, -3, -2, 0], abs=0.2)


def test_every_member_that_diverged_is_replaced_and_is_nobodys_parent():
    members = [Member(at, {"rate": 0.5}, 100, -9 if at == 3 else None) for at in range(8)]
    children = exploit_and_explore(
        members, {"rate": RANGES["rate"]}, SETTINGS, np.random.default_rng(0)
    )
    assert [child.parent for child in children] == [3] * 8


def test_a_lineages_values_change_just_after_its_parents_stopped():
    generations = [
        [Member(0, {"x": 1}, 104), Member(1, {"x": 2}, 102)],
        [Member(1, {"x": 3}, 200), Member(1, {"x": 2}, 201)],
        [Member(0, {"x": 3}), Member(0, {"x": 4})],
    ]
    population = Population([], "eval/return", "env_steps", generations)
    assert population.lineage(1) == [1, 0, 1]
    assert population.schedule(1, "x") == {0: 2, 102: 2, 103: 3, 200: 3, 201: 4}


def test_the_family_tree_labels_a_wide_range_of_values_with_plain_numbers():
    members = [Member(at, {"rate": rate}, 100, 0) for at, rate in enumerate([1e-4, 1e-2])]
    figure = family_tree(Population([], "eval/return", "env_steps", [members]), "Steps")
    labels = {label.get_text() for label in figure.axes[2].get_yticklabels()}
    assert labels >= {"0.0001", "0.001", "0.01"}


def outcome(folder):
    population = Population.read(Path(folder))
    winner = RunDirectory(f"{folder}/member={population.winner}")
    return population.generations, result(winner)[0]


def weights_of_recipe(folder):
    assert (
        run_here(compose_config(["experiment=best", "compute=inprocess", "run_dir=again"], folder))
        == 0
    )
    return RunDirectory("again").manifest().weights_sha256


def unbroken_population():
    """Of two generations, all in one process."""
    with Lock(shared_folder() / "population.lock").held(patience=400):
        if not (folder := shared_folder() / "population").exists():
            succeeded(trained(*TWO_GENERATIONS, f"hydra.sweep.dir={folder}"))
    return folder


def test_the_winners_recipe_gives_its_weights_however_often_the_command_was_killed():
    starts = itertools.count()

    def kill_between_two_members(run):
        if next(starts) in (1, 4):  # in the first generation, and in the second
            raise Killed

    for _ in range(2):
        with pytest.raises(Killed):
            trained(*CLIMBING, fault=kill_between_two_members)
    succeeded(trained(*CLIMBING))
    generations, weights = outcome("sweep")
    assert generations[:2] == outcome(unbroken_population())[0]
    assert [member.progress for member, _ in generations] == [200, 400, 600]
    recipe = compose_config(["experiment=best"], "sweep")
    assert len(set(recipe.train.schedules["learning_rate"].values)) > 1
    assert weights_of_recipe("sweep") == weights
    assert len(list(Path("sweep").glob("*/checkpoints/*"))) == 2


def test_members_in_processes_of_their_own_end_alike_though_all_are_killed(capsys):
    # A generation has 100 steps in each instance. Only the second replays some before them.
    with in_background(*TWO_GENERATIONS, "checkpoint.every_seconds=0", FAULT="101:hang"):
        wait_until(lambda: (found := Population.read(Path("sweep"))) and found.copied == 2)
        wait_until(lambda: RunDirectory("sweep/member=0").manifest().progress > 200)
    wait_until(lambda: not strays(), seconds=10)
    assert cli("status", "sweep") == 0
    assert "The population is in generation 2" in capsys.readouterr().out
    forked_succeeds("resume", "sweep", module="rlhydra")
    assert outcome("sweep") == outcome(unbroken_population())


@pytest.mark.parametrize("agent", ["td3", "ppo"])
def test_members_keep_their_process_and_their_graph_and_have_the_weights_of_one_run(agent):
    """In each generation one of the two becomes a copy of the other."""
    common = [text for text in CLIMBING if text not in NUMPY and "exploration" not in text]
    gamma = "agent.gamma=interval(0.8,0.99)"
    succeeds(*common, *fitted(agent), gamma, "logging.tensorboard=false")
    population = Population.read(Path("sweep"))
    assert [len({m.parent for m in members}) for members in population.generations] == [2, 1, 1]
    logs = [(Path(f"sweep/member={at}") / "logs/learner.log").read_text() for at in (0, 1)]
    assert all("The update was compiled earlier" in log for log in logs)
    recipe = ["--config-dir", "sweep", "experiment=best", "run_dir=again", "compute=inprocess"]
    succeeds(*recipe)
    winner = RunDirectory(f"sweep/member={population.winner}")
    assert result(RunDirectory("again"))[0] == result(winner)[0]
    assert not strays()


def test_a_diverged_member_is_replaced_and_another_failure_stops_all_until_it_is_resumed():
    arguments = [*PBT, "train.env_steps=300", "agent.learning_rate=choice(1e-3,1e29)", "seed=2"]
    done = trained(*arguments, fault=lambda run: run.path.name == "member=0" and "20:nan-reward")
    assert done.returncode == 1 and "member=0 is failed" in done.stderr
    assert "1 diverged" in succeeded(trained(*arguments))
    first, second = outcome("sweep")[0]
    assert [member.score is None for member in first] == [
        m.values["agent.learning_rate"] > 1 for m in first
    ]
    assert all(first[member.parent].score is not None for member in second)


def test_a_stored_population_that_was_killed_before_a_copy_goes_on_and_is_drawn():
    shutil.copytree(STORED, "sweep")
    assert cli("report", "sweep", "--out=before") == 0 and Path("before/family_tree.pdf").exists()
    succeeded(trained(*json.loads(Path("sweep/sweep.json").read_text())["arguments"]))
    generations, _ = outcome("sweep")
    assert generations[0] == Population.read(STORED).generations[0]
    assert [member.progress for member in generations[1]] == [300, 300]
    assert cli("report", "sweep") == 0
    page = Path("sweep/report/report.html").read_text()
    assert "The family tree of sweep" in page and "member=1" in page and "fresh seeds" in page
    other = here(*json.loads(Path("sweep/sweep.json").read_text())["arguments"], "seed=5")
    assert (
        other.returncode == 2 and "holds another population; these differ: seed=5" in other.stderr
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("agent.batch_size=8,16", "varies only what can be scheduled: agent.exploration_noise,"),
        ("agent.tau=interval(0.5,2)", "agent.tau=2.0: expected float <= 1"),
        ("agent.gradient_clipping=null,1", "needs numbers, not None"),
        ("train.schedules.learning_rate={values:[1],at:[0]}", "cannot have a schedule of yours"),
        ("hydra.sweeper.interval=600", "to end a generation between the warm-up and"),
        ("hydra.sweeper.first=['agent.tau=0.1,0.2']", "agent.tau is not among the searched keys"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(override, message):
    td3 = [text for text in PBT if "NumpyAgent" not in text]  # whose keys have bounds
    done = here(*td3, override)
    assert done.returncode == 2 and message in done.stderr and not Path("sweep").exists()
