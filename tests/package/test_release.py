"""What earlier releases stored and named, which every later one must keep. Never regenerate it.

Paths and hosts were blanked. runs.json has the command of each run, the step at which it was
stored, and the last row that its own release went on to (with Reverb, which samples by
chance, only its counters). The commit c98741b wrote the folder of its name, and earlier
commits of the same format wrote format2. format3 has what that format added.
"""

import csv
import inspect
import json
import pkgutil
import shutil
from pathlib import Path

import pytest
from fakes import succeeded, trained
from public_names import arguments
from support import TESTS, cli, fitted, replayed_return, rows, succeeds, train
from undrawn import undrawn

import rlhydra
from rlhydra.errors import ConfigError
from rlhydra.runs.directory import RunDirectory
from rlhydra.tools import rerunning

STORED = TESTS / "stored"
FIRST, SECOND = STORED / "format1", STORED / "c98741b"
RUNS = {
    f"{file.parent.name}/{name}": facts | {"name": name}
    for file in sorted(STORED.glob("*/runs.json"))
    for name, facts in json.loads(file.read_text()).items()
}


@pytest.fixture(params=RUNS)
def stored(request, monkeypatch):
    """A copy of the run, with the files that it was started beside, and its facts."""
    examples = (STORED / request.param).parent / "examples"
    shutil.copytree(examples if examples.exists() else SECOND / "examples", "examples")
    shutil.copy(FIRST / "data.npz", ".")
    monkeypatch.syspath_prepend("examples")
    return RunDirectory(shutil.copytree(STORED / request.param, "run")), RUNS[request.param]


def best_return(run):
    return max(row["eval/return"] for row in rows(run) if "eval/return" in row)


@undrawn
def test_a_runs_policy_acts_as_it_did_and_its_command_resumes_it(stored):
    run, facts = stored
    if facts["name"] == "game":
        legal = {"observation": 1, "action_mask": [1, 0]}
        assert rlhydra.load_policy(run.path).act(legal, agent="second") == 0
    else:
        best = replayed_return(run, run.policy / "best")
        assert best == pytest.approx(best_return(run), rel=1e-4)
    before = rows(run)
    words = [*facts["command"].split(), f"hydra.searchpath=[file://{Path.cwd()}/examples/conf]"]
    if facts["name"] == "hindsight":  # its episodes end, and it has no compute_terminated
        with pytest.raises(ConfigError, match=r"allow=\[goal_functions\]"):
            train(base=words)
        words.append("allow=[goal_functions]")
    train(base=words)
    assert f"Resuming at step {facts['stopped_at']}" in run.learner_log.read_text()
    after, expected = rows(run), facts["last_row"]
    assert after[: len(before)] == before
    if facts["name"] == "new_agent_on_frames":
        # One of its 16 episodes ends within a repeated action, which its release counted whole.
        expected = expected | {"train/episode_length": expected["train/episode_length"] - 1 / 16}
    if facts["name"] == "sac_n_step":  # its migrated ring is in another order, so draws differ
        expected = {key: expected[key] for key in ("env_steps", "updates")}
    # Other CPUs round differently.
    assert {key: after[-1][key] for key in expected} == pytest.approx(expected, rel=2e-3, abs=1e-5)
    assert (
        rlhydra.load_results(run.path, final=True)["eval/return"].item()
        == (after[-1]["eval/return"])
    )
    if facts["name"].endswith("n_step"):
        assert cli("report", run.path) == 0
        [summary] = csv.DictReader((run.path / "report/summary.csv").read_text().splitlines())
        assert float(summary["mean"]) == after[-1]["eval/return"]


# An export loads the stored weights into today's agent, so these are each release's kinds of them.
EXPORTED = {
    "format1": ["sac", "ppo_recurrent", "dqn_prioritized_pixels", "td3_bc", "ddpg"],
    "format2": ["own_idea", "dqn_prioritized_normalized", "new_agent_on_frames", "xqc", "pqn"],
    "c98741b": ["recurrent", "hindsight", "offline"],
    "format3": ["extras_and_sides"],
}


@pytest.mark.parametrize(
    "stored", [f"{r}/{name}" for r, names in EXPORTED.items() for name in names], indirect=True
)
def test_a_runs_policy_is_evaluated_and_exported(stored):
    run, facts = stored
    if facts["name"] in [names[0] for names in EXPORTED.values()]:
        assert cli("evaluate", run.path) == 0
    assert cli("export", run.path, "--policy=best", "--out=out") == 0
    assert replayed_return(run, "out") == pytest.approx(best_return(run), rel=1e-4)


def repeat_command(folder, release, old="", new=""):
    shutil.copytree(release / folder, folder)
    words = json.loads(Path(folder, "sweep.json").read_text())["arguments"]
    succeeded(trained(*(text.replace(old, new) for text in words)))


@pytest.mark.parametrize(
    "release", [FIRST, STORED / "format2", SECOND, STORED / "format3"], ids=lambda f: f.name
)
@undrawn
def test_a_sweep_takes_another_seed_with_the_values_of_its_first_ones(release):
    repeat_command("sweep", release, "seed=0,1", "seed=0,1,2")
    frame = rlhydra.load_results("sweep", final=True)
    assert frame["seed"].tolist() == [0, 1, 2] and set(frame["status"]) == {"finished"}
    assert not any(column.startswith(("agent.", "train.", "network.", "env.")) for column in frame)
    assert cli("report", "sweep") == 0


@pytest.mark.parametrize(("release", "gamma"), [(FIRST, 0.98), (SECOND, 0.99)], ids=["1", "2"])
@undrawn
def test_a_search_takes_another_trial(release, gamma):
    before = json.loads((release / "search/search.json").read_text())["trials"]
    repeat_command("search", release, "trials=2", "trials=3")
    *earlier, new = json.loads(Path("search/search.json").read_text())["trials"]
    assert [trial["score"] for trial in earlier] == [trial["score"] for trial in before]
    assert new["state"] == "complete"
    assert RunDirectory("search/trial=2,seed=0").config().agent.arguments["gamma"] == gamma
    assert cli("report", "search") == 0


def test_an_export_acts_as_its_run_did():
    run = RunDirectory(FIRST / "ppo_recurrent")
    [logged] = [row["eval/return"] for row in rows(run) if "eval/return" in row]
    assert replayed_return(run, FIRST / "export") == pytest.approx(logged, rel=1e-4)


@pytest.mark.parametrize("kind", ["saved_model", "tflite", "onnx"])
def test_an_export_of_each_format_acts_as_its_run_did(kind):
    run = RunDirectory(SECOND / "n_step")
    [logged] = [row["eval/return"] for row in rows(run) if "eval/return" in row]
    assert replayed_return(run, SECOND / "exports" / kind) == pytest.approx(logged, rel=1e-4)


@undrawn
def test_a_population_is_reported_and_its_command_finds_it_finished():
    winner = json.loads((SECOND / "population/population.json").read_text())["winner"]
    repeat_command("population", SECOND)
    assert json.loads(Path("population/population.json").read_text())["winner"] == winner
    assert cli("report", "population") == 0


@undrawn
def test_a_run_that_was_only_warned_is_evaluated_exported_and_reported():
    run = RunDirectory(shutil.copytree(SECOND / "warned", "run"))
    assert cli("evaluate", run.path) == 0
    assert cli("export", run.path, "--out=out") == 0
    assert any("NormalizeReward" in caveat for caveat in rlhydra.report(run.path).caveats)


@pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda f: f.name)
def test_a_collected_dataset_is_trained_on(release):
    run = train(*fitted("bc"), f"dataset.path={release}/dataset-v0", "train.updates=200")
    first, last = (row["loss/actor"] for row in rows(run))
    assert last < first


def test_the_first_manuals_examples_train_together_in_worker_processes():
    shutil.copytree(FIRST / "examples", ".", dirs_exist_ok=True)
    words = "--config-dir conf agent=ddpg env=thermostat run_dir=run agent.hidden=[32]"
    words += " train.env_steps=1000 train.warmup_steps=900 agent.batch_size=32 train.compiler=graph"
    succeeds(*words.split(), PYTHONPATH="")
    [row] = rows(RunDirectory("run"))
    assert row["updates"] == 100 and row["curriculum/draught"] == 0
    assert {"loss/critic", "train/comfortable", "eval/comfortable"} <= row.keys()


@pytest.mark.parametrize(
    "file", sorted(STORED.glob("*/public_names.txt")), ids=lambda f: f.parts[-2]
)
def test_every_public_name_takes_the_arguments_that_it_took(file):
    for path, *before in map(str.split, file.read_text().splitlines()):
        found = pkgutil.resolve_name(path)
        if inspect.isfunction(found):
            now = arguments(found)
            in_order = [text for text in before if text[0] != "*"]
            assert now[: len(in_order)] == in_order and set(before) <= set(now), path
            assert all("=" in text for text in set(now) - set(before)), path


def test_stored_code_is_run_again_and_compared(capsys):
    run = RunDirectory(shutil.copytree(STORED / "format2/with_code", "run"))
    cli("rerun", run.path, "--out", "again")  # other CPUs round differently
    again = RunDirectory("again").manifest()
    assert again.eval_return == pytest.approx(run.manifest().eval_return, rel=2e-3)
    assert (
        again.inputs.code[-1].digests["own_env.py"]
        == run.manifest().inputs.code[-1].digests["own_env.py"]
    )


def test_a_rerun_is_laid_out_in_the_format_that_its_stored_code_can_read(monkeypatch):
    run = RunDirectory(shutil.copytree(STORED / "format2/with_code", "run"))
    monkeypatch.setattr(rerunning, "launch_prepared", lambda *_: 0)
    rerunning.rerun(run, Path("again"), here=True)
    assert RunDirectory("again").manifest().format_version == 2
