"""The manual builds, its reference is current, and its tutorial works from an installed package."""

import csv
import json
import os
import re
import runpy
import subprocess
from pathlib import Path

from support import REPOSITORY, result, succeeds
from test_install import install

from rlhydra.runs.directory import RunDirectory

TUTORIAL = (REPOSITORY / "docs/tutorial.md").read_text()
SMALL = {
    "env_steps: 4000": "env_steps: 300, compiler: graph",
    "seed=0,1": "seed=1 compute=inprocess",
    "eval: {every: 500}": "eval: {every: 500, episodes: 2}",
    "experiment=small run_dir": "experiment=small compute=inprocess run_dir",
    "range(5)": "range(2)",
}


def test_the_site_builds_strictly_and_can_be_searched():
    succeeds(
        "build", "-f", REPOSITORY / "mkdocs.yml", "-d", Path("site").absolute(), module="mkdocs"
    )
    pages = json.loads(Path("site/search/search_index.json").read_text())["docs"]
    assert any("compute.runs_per_job" in page["text"] for page in pages)


def test_the_reference_is_what_the_source_says():
    for path, text in runpy.run_path(REPOSITORY / "docs/tools/reference.py")["pages"]().items():
        assert path.read_text() == text, "run make docs"


def test_the_tutorial_leads_from_a_wheel_to_a_figure(cluster, tmp_path):
    programs = install("wheel", "onnx")
    variables = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "PYTHONPATH": ""}
    text, folder = TUTORIAL, tmp_path / "mine"
    for usual, small in SMALL.items():
        assert usual in text
        text = text.replace(usual, small)
    for name, kind, body in re.findall(r"(?s)(?:as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", text):
        if name:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(body)
        elif kind == "sh":
            line = ["bash", "-ec", body]
            done = subprocess.run(line, cwd=folder, env=variables, capture_output=True, text=True)
            assert done.returncode == 0, body + done.stdout + done.stderr
    [on_slurm] = map(RunDirectory, folder.glob("outputs/compare/agent=sac,*seed=0"))
    assert on_slurm.job() and result(on_slurm) == result(RunDirectory(folder / "outputs/first"))
    rows = csv.DictReader((folder / "paper/paper_table.csv").read_text().splitlines())
    assert [(row["method"], row["seeds"]) for row in rows][::2] == [("Ours", "2"), ("SAC", "2")]
    assert "different code" not in (folder / "paper/report.html").read_text()
    assert (folder / "deployed/policy.onnx").exists()
