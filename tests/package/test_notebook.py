"""What the command line does, from Python: with objects, and in a real Jupyter kernel."""

import functools
import shutil
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
import toy_envs
from support import NUMPY, REPOSITORY, result, tiny, unbroken

import rlhydra
from rlhydra.errors import ConfigError, RunDirectoryError
from rlhydra.launchers.objects import path_of
from rlhydra.runs.directory import RunDirectory

WITHOUT_ENV = [text for text in tiny(*NUMPY) if not text.startswith(("env", "compute", "run_dir"))]


def test_the_manuals_notebook_trains_plots_and_exports(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    monkeypatch.setenv("HOME", str(Path.cwd()))
    book = nbformat.read(REPOSITORY / "docs/examples/notebook.ipynb", 4)
    nbclient.NotebookClient(book, timeout=400).execute()
    shown = [cell.outputs[-1].data for cell in book.cells[3:] if cell.cell_type == "code"]
    assert shown[0]["text/plain"] == "{'rows': 4}"
    assert "eval/return" in shown[1]["text/html"] and "image/png" in shown[2]
    assert "episode_length" in shown[3]["text/html"] and "float32" in shown[4]["text/plain"]
    assert "image/png" in shown[5]


def test_a_lambda_runs_here_with_the_usual_result_and_a_changed_one_is_another_run():
    def train(bonus):
        return rlhydra.run([*WITHOUT_ENV, "run_dir=run"], env=lambda: toy_envs.Drift(bonus=bonus))

    run = train(0.0)
    assert run.weights_sha256 == result(unbroken(*NUMPY))[0] and train(0.0) == run
    with pytest.raises(ConfigError, match=r"another config:\n  env._target_"):
        train(1.0)
    scripted = rlhydra.collect(run, episodes=1, function=lambda observation: [0.0, 5.0])
    assert (scripted / "data").is_dir()


def test_objects_that_differ_have_different_names():
    def variants():
        return [
            *(lambda: toy_envs.Drift(length=5), lambda: toy_envs.Drift(length=6)),
            *(lambda: toy_envs.Drift(centre=5), lambda: toy_envs.Counter(length=5)),
            *(functools.partial(toy_envs.Drift, length=length) for length in (5, 6)),
        ]

    names = [[path_of(maker, "env") for maker in variants()] for _ in range(2)]
    assert names[0] == names[1] and len(set(names[0])) == 6
    assert path_of(toy_envs.Drift, "env") == "toy_envs.Drift"


def test_what_another_process_cannot_reach_is_refused_with_the_cure():
    with pytest.raises(ConfigError, match="%%writefile"):
        rlhydra.run(["compute=slurm"], env=lambda: toy_envs.Drift())
    with pytest.raises(ConfigError, match=r"%%writefile.*in a loop"):
        rlhydra.sweep(["seed=0,1"], "sweep", env=lambda: toy_envs.Drift())
    with pytest.raises(ConfigError, match="a function that makes it, not this Drift"):
        rlhydra.run(env=toy_envs.Drift())
    with pytest.raises(ConfigError, match="did you mean seed"):
        rlhydra.sweep(["sede=0,1"], "sweep")
    assert list(Path().iterdir()) == []


def test_a_sweep_takes_a_modules_class():
    sweep = rlhydra.sweep([*WITHOUT_ENV, "compute=inprocess"], "my sweep", env=toy_envs.Drift)
    [run] = rlhydra.load_results(sweep, final=True)["run"]
    assert result(RunDirectory(run)) == result(unbroken(*NUMPY))


def test_a_run_is_evaluated_in_a_child_process():
    run = shutil.copytree(unbroken().path, "my run")
    episodes = rlhydra.evaluate(run, ["env.kwargs.length=5"], episodes=2)
    assert episodes["episode_length"].tolist() == [5, 5]
    assert episodes.attrs["mean"] == pytest.approx(episodes["return"].mean())
    with pytest.raises(RunDirectoryError, match="has no policy worst"):
        rlhydra.export(run, "out", policy="worst")
