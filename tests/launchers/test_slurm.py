"""Runs on a real two-node SLURM."""

import json
import re
from pathlib import Path

import psutil
import pytest
from slurm_cluster import with_accounting
from support import (
    command,
    modification_times,
    result,
    states,
    status,
    strays,
    succeeds,
    tiny,
    tiny_sweep,
    unbroken,
    wait_until,
)
from test_population import CLIMBING, outcome, unbroken_population

from rlhydra.launchers.sweeps.command import as_override
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import runs_in

DISTRIBUTED = [
    "compute=slurm_distributed",
    "compute.sbatch.nodelist=n1",
    "compute.worker_job.sbatch.nodelist=n2",
]


def reaches(run, steps):
    return wait_until(lambda: run.exists() and run.manifest().env_steps >= steps)


@with_accounting
def test_a_run_requeued_by_usr2_and_then_preempted_ends_like_a_local_one(cluster):
    run = RunDirectory('it\'s 100%j "é" $(touch owned) `x`')
    arguments = tiny(
        "compute=slurm", "compute.sbatch.nodelist=n1", as_override("run_dir", run.path)
    )
    printed = cluster.train(*arguments, FAULT="105:hang-twice")
    job = run.job().id
    assert str(run.path) in printed and f" {job}" in printed
    assert "Started 0 of 1" in cluster.train(*arguments, "compute.cpus=1")
    assert run.config().compute.cpus == 2

    wait_until(Path("struck1").exists)
    cluster("scancel", "--signal=USR2", job)
    wait_until(Path("struck2").exists)
    cluster.preempt("n1")
    cluster.drain()

    resumed = [
        int(step) for step in re.findall(r"Resuming at step (\d+)", run.console_log.read_text())
    ]
    assert len(resumed) == 2 and 180 <= resumed[0] < resumed[1]
    assert result(run) == result(unbroken())
    assert cluster.accounted(job) == "COMPLETED"
    assert not Path("owned").exists()
    assert strays() == []


def test_a_distributed_run_outlasts_a_preempted_worker(cluster):
    run = RunDirectory("run")
    arguments = tiny(*DISTRIBUTED, "compute.workers=2", "compute.worker_restarts=0")
    cluster.train(*arguments, FAULT="205:hang-once", FAULT_IN=" 1$")
    wait_until(Path("struck1").exists)
    assert sorted(cluster("squeue", "--noheader", "--format=%N").split()) == ["n1", "n2", "n2"]
    cluster.preempt("n2")
    cluster.drain()
    assert result(run) == result(unbroken("compute.workers=2"))
    assert "Resuming" not in run.console_log.read_text()


def test_without_accounting_a_killed_learner_is_shown_as_dead_and_its_workers_leave(cluster):
    run = RunDirectory("run")
    settings = ["compute.address=lo", "compute.learner_timeout=5"]
    cluster.train(*tiny(*DISTRIBUTED, *settings), FAULT="105:hang-once")
    wait_until(Path("struck1").exists)
    assert states("run", prefix=cluster.prefix) == ["running"]
    psutil.Process(run.lock.holder().pid).parent().kill()  # the job's own process
    cluster.drain()
    assert states("run", prefix=cluster.prefix) == ["dead"]
    assert states("run", PATH="") == ["unknown"]
    assert strays() == []


def test_a_learner_gives_up_on_a_worker_that_never_starts(cluster):
    arguments = [
        "compute.worker_job.sbatch.hold=true",
        "compute.meet_timeout=1",
        "compute.wait=true",
    ]
    done = command(*tiny(*DISTRIBUTED, *arguments), prefix=cluster.prefix)
    assert done.returncode == 1
    assert re.search(r"meet_timeout=1 s for worker 0, whose job \S+ is PENDING", done.stdout)
    cluster.drain()


def test_an_array_cancelled_halfway_resumes_only_what_is_unfinished(cluster):
    arguments = tiny_sweep("seed=range(6)", "compute=slurm", "compute.max_parallel=2")
    cluster.train(*arguments, FAULT="205:hang", FAULT_IN="seed=[34]")
    runs = runs_in(Path("sweep"))
    assert [run.job().id.partition("_")[2] for run in runs] == list("012345")
    reaches(runs[3], 400)
    reaches(runs[4], 400)
    cluster.rlhydra("cancel", "sweep")
    assert cluster("squeue", "--noheader") == ""
    found = [(run["status"], run["env_steps"]) for run in status("sweep", prefix=cluster.prefix)]
    assert found == [("finished", 600)] * 3 + [("interrupted", 400)] * 2 + [("interrupted", 0)]

    before = [modification_times(run.path) for run in runs[:3]]
    assert "6 finished" in cluster.rlhydra("resume", "sweep", "--wait")
    assert "Resuming at step 400" in runs[3].console_log.read_text()
    assert [modification_times(run.path) for run in runs[:3]] == before
    assert cluster("squeue", "--noheader") == ""


@with_accounting
def test_a_crash_is_retried_an_exception_is_not_and_both_end_as_failed(cluster):
    arguments = tiny_sweep("seed=0,1", "compute=slurm", "compute.retries=1", "compute.wait=true")
    fault = "$([ $SLURM_ARRAY_TASK_ID = 0 ] && echo raise || echo parent-SIGKILL)"
    setup = f"compute.setup=['export FAULT=5:{fault}']"
    assert command(*arguments, setup, prefix=cluster.prefix).returncode == 1
    raised, crashed = runs = runs_in(Path("sweep"))
    assert "ZeroDivisionError" in raised.manifest().error
    assert "killed by SIGKILL" in crashed.manifest().error
    assert [run.console_log.read_text().count("Training sac") for run in runs] == [1, 2]
    assert [cluster.accounted(run.job().id) for run in runs] == ["FAILED", "FAILED"]


def test_a_rejected_request_shows_slurms_reason_and_leaves_nothing(cluster):
    for key in ("compute.partition", "compute.worker_job.partition"):
        done = command(*tiny(*DISTRIBUTED, f"{key}=nowhere"), prefix=cluster.prefix)
        assert done.returncode == 1 and "nvalid partition" in done.stderr
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("seeds", [1, 2])
def test_hydras_own_submitit_launcher_works_and_requeues(cluster, seeds):
    arguments = tiny_sweep("hydra/launcher=submitit_slurm", f"seed=range({seeds})")
    assert f"{seeds} finished" in cluster.train(*arguments, FAULT="205:self-SIGUSR2-once")
    runs = runs_in(Path("sweep"))
    assert any("Resuming at step 420" in run.learner_log.read_text() for run in runs)
    assert result(runs[0]) == result(unbroken())


def test_a_search_runs_its_trials_as_jobs(cluster):
    settings = [f"hydra.sweeper.{key}=1" for key in ("trials", "seeds", "final_seeds")]
    cluster.train(
        *tiny_sweep("hydra/sweeper=tune", "compute=slurm", "agent.tau=0.1,0.2", *settings)
    )
    assert json.loads(Path("sweep/search.json").read_text())["winner"] == 0
    assert len({run.job().id for run in runs_in(Path("sweep"))}) == 2


def test_a_population_ends_as_it_does_locally(cluster):
    cluster.train(*CLIMBING, "compute=slurm")
    assert outcome("sweep") == outcome(unbroken_population())
    assert all(run.job() for run in runs_in(Path("sweep")))


def test_without_slurm_nothing_runs_but_a_site_preset_can_be_tried_dry():
    Path("site/compute").mkdir(parents=True)
    Path("site/compute/mine.yaml").write_text(
        "defaults: [slurm, _self_]\npartition: gpu\naccount: 1234\nqos: long\n"
        "constraint: a100|h100\n"
        "gpus: 1\nmemory_gb: 1.5\nsetup: [module load cuda]\nsbatch: {exclude: node7}\n"
    )
    arguments = ["--config-dir", "site", *tiny("compute=mine")]
    done = command(*arguments, PATH="")
    assert done.returncode == 1 and "no sbatch here" in done.stderr
    script = succeeds(*arguments, "compute.dry_run=true", PATH="").splitlines()
    options = (
        "partition=gpu account=1234 qos=long constraint='a100|h100' gpus-per-node=1 mem=1536M "
    )
    options += "exclude=node7 time=720 cpus-per-task=2 signal=USR2@120 requeue"
    assert {"module load cuda", *(f"#SBATCH --{option}" for option in options.split())} <= set(
        script
    )
    assert [path.name for path in Path().iterdir()] == ["site"]
