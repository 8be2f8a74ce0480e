"""The code as submitted: what is stored, who runs it, and who is told when it has changed."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from forked import forked_succeeds
from support import (
    NUMPY,
    OWN_ENV,
    cli,
    in_background,
    tiny,
    tiny_sweep,
    train,
    wait_until,
    write_own_env,
)
from undrawn import undrawn

from rlhydra.errors import ConfigError
from rlhydra.runs import sources
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.snapshot import Snapshot
from rlhydra.runs.sources import Sources
from rlhydra.runs.sweep import runs_in
from rlhydra.system.processes import python_command

PROJECT = {
    "task.py": """
import json, numpy, importlib
from pathlib import Path
from tools.maths import gain
HERE = Path(__file__).parent
def make():
    from lab import sensor
    importlib.import_module("late")
    (HERE / "written.txt").write_text("kept")
    limit = json.loads((HERE / "assets" / "limits.json").read_text())
    data = [path.read_text() for path in (HERE / "data.bin", HERE.parent / "up")]
    return gain, sensor.NOISE, limit, *data
""",
    "tools/maths.py": "from .constants import gain",
    "tools/constants.py": "gain = 1",
    "tools/unused.py": "",
    "lab/__init__.py": "",
    "lab/sensor.py": "NOISE = 2",
    "lab/outputs/a/run.json": "{}",
    "lab/outputs/a/stray.py": "",
    "lab/weights.npz": "data",
    "late.py": "",
    "assets/limits.json": "3",
    "assets/results.json": "",
    "data.bin": "big",
    "plot.py": "",
    "../up": "above",
}


@pytest.fixture
def project():
    for name, text in PROJECT.items():
        Path("project", name).parent.mkdir(parents=True, exist_ok=True)
        Path("project", name).write_text(text)
    return lambda: Sources(["project", *sys.path]).add({"env": {"_target_": "task.make"}})


@pytest.fixture
def own_env(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    write_own_env()


def test_a_snapshot_has_what_is_imported_and_no_data_outputs_or_packages(project):
    names = zipfile.ZipFile(Snapshot.store(project(), Path("sweep")).file).namelist()
    assert {name for name in names if not name.startswith("rlhydra/")} == {
        *("snapshot.json", "task.py", "late.py", "assets/limits.json"),
        *("tools/maths.py", "tools/constants.py", "lab/__init__.py", "lab/sensor.py"),
    }
    assert {"rlhydra/launchers/slurm/job.py", "rlhydra/conf/config.yaml"} <= set(names)
    Path("project/plot.py").write_text("changed = True")
    Snapshot.store(project(), Path("sweep"))
    assert len(list(Path("sweep/code").iterdir())) == 1


def test_stored_code_runs_unchanged_and_finds_its_data(project):
    snapshot = Snapshot.store(project(), Path("sweep"))
    Path("project/tools/constants.py").write_text("gain = 100")
    Path("project/assets/limits.json").write_text("300")
    shutil.rmtree("project/lab")
    Path("project/lab/assets").mkdir(parents=True)
    Path("project/lab/assets/map.txt").write_text("map")
    Path("project/lab/added.py").write_text("")
    Path("project/late.py").write_text("broken(")
    Path("project/show.py").write_text(SHOW)
    with snapshot.unpacked() as code:
        line = python_command("show", [], code.search_path())
        printed = subprocess.check_output(line, text=True).split()
    assert printed == ["1", "2", "300", "big", "above", "map", "added", "True", "True"]
    assert Path("project/written.txt").read_text() == "kept"


SHOW = """
import os, pkgutil, sys
from importlib import resources
sys.path.insert(0, os.path.dirname(__file__))
import lab, rlhydra, task
from rlhydra.runs.sources import Sources
print(*task.make(), (resources.files(lab) / "assets/map.txt").read_text())
print(*(module.name for module in pkgutil.iter_modules(lab.__path__)))
print("rlhydra-code-" in rlhydra.__file__)
print(Sources(sys.path).add({"_target_": "task.make"}).files["tools/constants.py"] == b"gain = 1")
"""
WRITER = """
import os, toy_envs
class Own(toy_envs.Drift):
    def step(self, action):
        if not toy_envs.is_probed():
            open(os.path.join(os.path.dirname(__file__), f"step{self.lifetime}.txt"), "w").close()
        return super().step(action)
"""


def test_files_beside_a_module_outlast_a_kill_and_no_copy_does(own_env, tmp_path_factory):
    Path("own_env.py").write_text(WRITER)
    scratch = tmp_path_factory.mktemp("scratch")
    words = tiny_sweep(*NUMPY, *OWN_ENV, "compute=local", "train.env_steps=100000")
    with in_background(*words, TMPDIR=str(scratch)):
        wait_until(Path("step60.txt").exists)
        assert list(scratch.glob("rlhydra-code-*"))
    wait_until(lambda: not list(scratch.glob("rlhydra-code-*")), 30)
    assert all(Path(f"step{step}.txt").exists() for step in range(60))


def test_too_much_code_is_refused_before_anything_is_written(own_env):
    with Path("own_env.py").open("ab") as file:
        file.truncate(sources.MAX_BYTES + 1)
    with pytest.raises(
        ConfigError, match=r"own_env.py, the run's code has over .* checkpoint.code"
    ):
        train(*NUMPY, *OWN_ENV)
    assert not Path("run").exists()


@undrawn
def test_a_waiting_seed_runs_the_code_as_submitted_and_a_typed_command_names_the_change(
    own_env, capsys
):
    def sweep(seeds):
        return tiny_sweep(
            *NUMPY, *OWN_ENV, f"seed={seeds}", "train.env_steps=200", "compute.cores=64"
        )

    with in_background(*sweep("0,1")) as command:
        wait_until(RunDirectory("sweep/agent=td3,env=gym,seed=1").exists)
        write_own_env(bonus=100)
        assert command.wait(200) == 0
    assert len(list(Path("sweep/code").iterdir())) == 1
    assert cli("report", "sweep") == 0
    assert "different code" not in Path("sweep/report/report.html").read_text()

    assert "was trained: own_env.py." in forked_succeeds(*sweep("0,1,2"))
    first, _, last = runs = runs_in(Path("sweep"))
    assert [run.manifest().eval_return > 0 for run in runs] == [False, False, True]
    assert cli("report", "sweep") == 0
    assert "different code for own_env.py" in Path("sweep/report/report.html").read_text()

    capsys.readouterr()
    assert cli("diff", first.path, last.path) == 0
    printed = capsys.readouterr().out
    assert "Config:\n  seed: 0 -> 2\n" in printed and "Packages: the same" in printed
    assert "  -BONUS = 0\n  +BONUS = 100\n" in printed


def test_evaluate_names_the_code_that_has_changed(own_env, capsys):
    run = train(*OWN_ENV, "train.env_steps=120")
    write_own_env(bonus=100)
    now = train(*NUMPY, *OWN_ENV, "train.env_steps=120", "run_dir=now")
    capsys.readouterr()
    assert cli("evaluate", run.path, "--json", "--episodes=1") == 0
    printed = capsys.readouterr()
    assert "was trained: own_env.py." in printed.err
    versions = [one.manifest().inputs.code[-1].digests["own_env.py"] for one in (run, now)]
    assert list(json.loads(printed.out)["changed_code"]["own_env.py"].values()) == versions


def test_rerun_gives_the_weights_after_the_source_has_changed(own_env, monkeypatch, capsys):
    run = train(*NUMPY, *OWN_ENV, "train.env_steps=200")
    write_own_env(bonus=100)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cli("rerun", run.path, "--out", "again") == 0
    assert f"The weights match: {run.manifest().weights_sha256}" in capsys.readouterr().out
    assert cli("rerun", run.path, "--out", "again") == 2


def test_a_resume_with_other_code_records_both_and_rerun_says_why_it_differs(own_env, capsys):
    run = train(*NUMPY, *OWN_ENV, "train.env_steps=200")
    write_own_env(bonus=100)
    assert "was trained: own_env.py." in forked_succeeds(
        *tiny(*NUMPY, *OWN_ENV, "train.env_steps=400")
    )
    first, second = run.manifest().inputs.code
    assert (first.progress, second.progress) == (0, 200) and first.snapshot != second.snapshot
    assert run.manifest().warnings == ["At step 200 the run went on with changed code: own_env.py."]
    assert cli("rerun", run.path, "--out", "again") == 1
    printed = capsys.readouterr().out
    assert "The weights differ" in printed and "changed at step 200: own_env.py" in printed
