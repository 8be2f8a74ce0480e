"""A short fault campaign, and the faults that signals cannot stand for."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from campaign import WORK, Fault, besiege, draw_faults
from fakes import here
from support import NUMPY, isolated, result, tiny, train, unbroken

from rlhydra.errors import ConfigError
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.machine import usable_memory


# `make faults` draws many more, for more agents. Only TensorFlow saves slowly enough to aim at.
@pytest.mark.parametrize(
    ("work", "faults"),
    [
        ("sac", [Fault("SIGKILL", "learner", "mid-save", 0.3)]),
        (
            "numpy",
            [
                Fault("SIGTERM", "learner", "start-up", 0.1),
                Fault("SIGKILL", "worker", "start-up", 0.051),
                Fault("SIGTERM", "worker", "collection", 0.5),
                Fault("SIGSTOP", "worker", "evaluation", 0.401),
                Fault("SIGSTOP", "learner", "collection", 0.4),
            ],
        ),
    ],
    ids=["sac", "numpy"],
)
def test_signals_from_outside_change_nothing(work, faults, monkeypatch):
    monkeypatch.setitem(WORK, "numpy", ("td3", *NUMPY, "compute.workers=2", "train.num_envs=4"))
    expected, runs = besiege(work, faults, units=1 if work == "sac" else 3)
    assert [result(run) for run in runs] == [expected] * len(runs)


def test_a_campaign_draws_every_kind_of_fault_before_it_repeats_one():
    kinds = [fault[:3] for fault in draw_faults(np.random.default_rng(0), 48)]
    assert len(set(kinds[:24])) == len(set(kinds[24:])) == 24


ON_A_SMALL_DISK = """
mkdir disk && mount -t tmpfs -o size=4m none disk && touch disk/filler
FAULT=$1 "$0" -m rlhydra.train "${@:2}"
echo "Exit $?" && rm disk/filler && cp -a disk/run .
"""


@pytest.mark.parametrize("saving", ["0", "1000"])  # a checkpoint meets it, or a row
def test_a_full_disk_is_named_and_the_run_goes_on_from_its_checkpoint(saving, capsys):
    arguments = tiny(*NUMPY, "run_dir=disk/run", f"checkpoint.every_seconds={saving}")
    scene = ["bash", "-c", ON_A_SMALL_DISK, sys.executable, "170:fill-disk", *arguments]
    done = subprocess.run([*isolated("--mount"), *scene], capture_output=True, text=True)
    assert done.stdout.endswith("Exit 1\n"), done.stdout + done.stderr
    assert done.stderr.startswith("Error: The disk is full (No space left on device)")
    manifest = RunDirectory("run").manifest()
    assert manifest.status == "failed" and "The disk is full" in manifest.error
    assert result(train(*NUMPY)) == result(unbroken(*NUMPY))
    said = "Resuming at step 320" if saving == "0" else "has no checkpoint; starting again"
    assert said in capsys.readouterr().out


@pytest.mark.parametrize(
    ("placement", "limit"),
    [(["compute=local"], "this"), (["compute=slurm", "compute.memory_gb=4"], "compute.memory_gb")],
)
def test_a_buffer_that_cannot_fit_is_refused_before_anything_is_written(placement, limit):
    huge = ["env.id=toy_envs:Pixels-v0", "buffer.capacity=1e9", "train.env_steps=1e9"]
    done = here(*tiny(*huge, *placement))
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
