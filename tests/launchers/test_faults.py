"""A short fault campaign, and the faults that signals cannot stand for."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from campaign import WORK, besiege, draw_faults
from support import TESTS, command, isolated, result, tiny, train, unbroken

from rlhydra.errors import ConfigError
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.machine import usable_memory


@pytest.mark.parametrize("agent", [("sac"), "ppo", ("td3_bc")])
def test_signals_at_random_moments_change_nothing(agent):
    faults = draw_faults(np.random.default_rng(list(WORK).index(agent)), 2)
    expected, runs = besiege(agent, faults, units=1)
    assert [result(run) for run in runs] == [expected] * len(runs)


ON_A_SMALL_DISK = """
mkdir disk && mount -t tmpfs -o size=4m none disk && touch disk/filler
FAULT=$1 "$0" -m rlhydra.train "${@:2}"
echo "Exit $?" && rm disk/filler && cp -a disk/run .
"""


@pytest.mark.parametrize("saving", ["0", ("1000")])  # a checkpoint meets it, or a row
def test_a_full_disk_is_named_and_the_run_goes_on_from_its_checkpoint(saving, capsys):
    arguments = tiny("run_dir=disk/run", f"checkpoint.every_seconds={saving}")
    scene = ["bash", "-c", ON_A_SMALL_DISK, sys.executable, "170:fill-disk", *arguments]
    done = subprocess.run([*isolated("--mount"), *scene], capture_output=True, text=True)
    assert done.stdout.endswith("Exit 1\n"), done.stdout + done.stderr
    assert done.stderr.startswith("Error: The disk is full (No space left on device)")
    manifest = RunDirectory("run").manifest()
    assert manifest.status == "failed" and "The disk is full" in manifest.error
    assert result(train()) == result(unbroken())
    said = "Resuming at step 320" if saving == "0" else "has no checkpoint; starting again"
    assert said in capsys.readouterr().out


def test_a_cut_link_between_learner_and_worker_changes_nothing():
    script = TESTS / "cut_link.py"
    arguments = tiny("compute=local", "env.kwargs.sleep=0.003")
    done = subprocess.run(
        [*isolated("--net"), sys.executable, script, *arguments],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert result(RunDirectory("run")) == result(unbroken())


@pytest.mark.parametrize(
    ("placement", "limit"),
    [(["compute=local"], "this"), (["compute=slurm", "compute.memory_gb=4"], "compute.memory_gb")],
)
def test_a_buffer_that_cannot_fit_is_refused_before_anything_is_written(placement, limit):
    huge = ["env.id=toy_envs:Pixels-v0", "buffer.capacity=1e9", "train.env_steps=1e9"]
    done = command(*tiny(*huge, *placement))
    assert done.returncode == 2
    assert f"of 7,125 bytes need 7,125.0 GB, and {limit}" in done.stderr
    assert not Path("run").exists()


def test_memory_is_the_least_of_machine_container_and_job(tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    (tmp_path / "memory.max").write_text("max\n")
    assert usable_memory(tmp_path)[1] == "this machine"
    (tmp_path / "memory.max").write_text("5000000\n")
    assert usable_memory(tmp_path) == (5_000_000, "this container")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    with pytest.raises(ConfigError, match="this job has"):
        train("train.env_steps=1e6")
    assert not Path("run").exists()


def test_a_jobs_memory_may_be_given_for_each_cpu_or_by_its_control_group(tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    assert usable_memory(tmp_path) == (300 << 20, "this job")
    (tmp_path / "slurm/job_7/step_0").mkdir(parents=True)
    (tmp_path / "slurm/job_7/memory.max").write_text("1000\n")
    (tmp_path / "own").write_text("0::/slurm/job_7/step_0\n")
    assert usable_memory(tmp_path, tmp_path / "own")[0] == 1000


def test_the_guard_counts_what_reverb_takes_beside_a_row(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    with pytest.raises(ConfigError, match=r"1,000,000 items of 1,532 bytes need 1.5 GB"):
        train("buffer=reverb", "train.env_steps=1e6")
