"""Runs on a real two-node SLURM. The tutorial's test trains there with TensorFlow."""

import re
import signal
from pathlib import Path

import psutil
import pytest
from fakes import NO_CODE, here, succeeded, trained
from slurm_cluster import at_a_strict_site, control, on_slurm, submit, sweep_on_slurm
from support import (
    NUMPY,
    REPOSITORY,
    fitted,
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

from rlhydra.errors import SlurmError
from rlhydra.launchers.stored_command import as_override
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import runs_in

DISTRIBUTED = [
    "compute=slurm_distributed",
    "compute.sbatch.nodelist=n1",
    "compute.worker_job.sbatch.nodelist=n2",
]


@at_a_strict_site
def test_a_run_requeued_during_an_outage_and_then_preempted_ends_like_a_local_one(cluster):
    run = RunDirectory('it\'s 100%j "é" $(touch owned) `x`')
    arguments = ["compute.sbatch.nodelist=n1", as_override("run_dir", run.path)]
    printed = succeeds(*on_slurm(*arguments, "checkpoint.code=true"), FAULT="105:hang-twice")
    job = run.job().id
    assert str(run.path) in printed and f" {job}" in printed
    assert "Started 0 of 1" in submit(*arguments, "compute.cpus=1")
    assert run.config().compute.cpus == 2

    wait_until(Path("struck1").exists)
    with cluster.away():
        psutil.Process(run.lock.holder().pid).parent().send_signal(signal.SIGUSR2)
        wait_until(lambda: Path(run.job().log).read_text().count("SLURM does not answer") > 1)
    wait_until(Path("struck2").exists)
    cluster.preempt("n1")
    cluster.drain()

    resumed = [
        int(step) for step in re.findall(r"Resuming at step (\d+)", run.console_log.read_text())
    ]
    assert len(resumed) == 2 and 180 <= resumed[0] < resumed[1]
    assert result(run) == result(unbroken(*NUMPY))
    assert cluster.accounted(job) == "COMPLETED"
    assert not Path("owned").exists()
    assert strays() == []


def test_a_distributed_run_outlasts_a_preempted_worker(cluster):
    run = RunDirectory("run")
    settings = ["compute.workers=2", "compute.worker_restarts=0"]
    submit(*DISTRIBUTED, *settings, "checkpoint.code=true", FAULT="205:hang-once", FAULT_IN=" 1$")
    wait_until(Path("struck1").exists)
    assert sorted(cluster.jobs("%N")) == ["n1", "n2", "n2"]
    cluster.preempt("n2")
    cluster.drain()
    assert result(run) == result(unbroken(*NUMPY, "compute.workers=2"))
    assert "Resuming" not in run.console_log.read_text()


def test_without_accounting_a_killed_learner_is_shown_as_dead_and_its_workers_leave(cluster):
    run = RunDirectory("run")
    submit(*DISTRIBUTED, "compute.address=lo", "compute.learner_timeout=3", FAULT="105:hang")
    wait_until(lambda: run.manifest().env_steps >= 100)
    assert states("run") == ["running"]
    psutil.Process(run.lock.holder().pid).parent().kill()  # the job's own process
    cluster.drain()
    assert states("run") == ["dead"]
    assert '"unknown"' in control("status", "run", "--json", PATH="")
    assert strays() == []


def test_a_learner_gives_up_on_a_worker_that_never_starts(cluster):
    settings = ["compute.worker_job.sbatch.hold=true", "compute.meet_timeout=1"]
    printed = submit(*DISTRIBUTED, *settings, "compute.wait=true", exit_code=1)
    assert re.search(r"meet_timeout=1 s for worker 0, whose job \S+ is PENDING", printed)
    cluster.drain()


def test_an_array_cancelled_halfway_resumes_only_what_is_unfinished(cluster):
    succeeded(trained(*tiny_sweep(*NUMPY, NO_CODE)))
    arguments = sweep_on_slurm("seed=range(3)", "compute.max_parallel=1")
    succeeded(here(*arguments, FAULT="205:hang-once", FAULT_IN="seed=1"))
    finished, halfway, last = runs_in(Path("sweep"))
    assert [run.job().id.partition("_")[2] for run in (halfway, last)] == ["0", "1"]
    wait_until(Path("struck1").exists)
    control("cancel", "sweep")
    assert cluster.jobs() == []
    found = [(run["status"], run["env_steps"]) for run in status("sweep")]
    assert found == [("finished", 600), ("interrupted", 400), ("interrupted", 0)]

    before = modification_times(finished.path)
    assert "3 finished" in control("resume", "sweep", "--wait")
    assert "Resuming at step 400" in halfway.console_log.read_text()
    assert modification_times(finished.path) == before
    assert cluster.jobs() == []


@at_a_strict_site
def test_a_crash_is_retried_an_exception_is_not_and_both_end_as_failed(cluster):
    arguments = sweep_on_slurm("seed=0,1", "compute.retries=1", "compute.wait=true")
    fault = "$([ $SLURM_ARRAY_TASK_ID = 0 ] && echo raise || echo parent-SIGKILL)"
    setup = f"compute.setup=['export FAULT=5:{fault}']"
    assert here(*arguments, setup).returncode == 1
    raised, crashed = runs = runs_in(Path("sweep"))
    assert "ZeroDivisionError" in raised.manifest().error
    assert "killed by SIGKILL" in crashed.manifest().error
    assert [run.console_log.read_text().count("Training numpy") for run in runs] == [1, 2]
    assert [cluster.accounted(run.job().id) for run in runs] == ["FAILED", "FAILED"]


def test_a_rejected_request_shows_slurms_reason_and_leaves_nothing(cluster):
    done = here(*on_slurm(*DISTRIBUTED, "compute.partition=nowhere"))
    assert done.returncode == 1 and "nvalid partition" in done.stderr
    with pytest.raises(SlurmError, match="nvalid partition"):
        submit(*DISTRIBUTED, "compute.worker_job.partition=nowhere")
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("seeds", [1, 2])  # a plain job, and an array
def test_hydras_own_submitit_launcher_works_and_requeues(cluster, seeds):
    arguments = tiny_sweep(*NUMPY, NO_CODE, "hydra/launcher=submitit_slurm", f"seed=range({seeds})")
    assert f"{seeds} finished" in succeeds(*arguments, FAULT="205:self-SIGUSR2-once")
    runs = runs_in(Path("sweep"))
    assert any("Resuming at step 420" in run.learner_log.read_text() for run in runs)
    assert result(runs[0]) == result(unbroken(*NUMPY))


def test_without_slurm_nothing_runs_but_a_site_preset_can_be_tried_dry():
    Path("site/compute").mkdir(parents=True)
    Path("site/compute/mine.yaml").write_text(
        "defaults: [slurm, _self_]\npartition: gpu\naccount: 1234\nqos: long\n"
        "constraint: a100|h100\n"
        "gpus: 1\nmemory_gb: 1.5\nsetup: [module load cuda]\nsbatch: {exclude: node7}\n"
    )
    arguments = ["--config-dir", "site", *tiny("compute=mine")]
    done = here(*arguments, PATH="")
    assert done.returncode == 1 and "no sbatch here" in done.stderr
    script = succeeded(here(*arguments, "compute.dry_run=true", PATH="")).splitlines()
    options = (
        "partition=gpu account=1234 qos=long constraint='a100|h100' gpus-per-node=1 mem=1536M "
    )
    options += "exclude=node7 time=720 cpus-per-task=2 signal=USR2@120 requeue"
    assert {"module load cuda", *(f"#SBATCH --{option}" for option in options.split())} <= set(
        script
    )
    assert [path.name for path in Path().iterdir()] == ["site"]


@pytest.mark.parametrize(
    "settings",
    [
        (*NUMPY, "env._target_=team_envs.Relay", "+env.kwargs.continuous=true"),
        (*fitted("ppo"), "env._target_=team_envs.Nim", "train.steps_per_iteration=30"),
    ],
    ids=["team", "game"],
)
def test_several_agents_end_as_in_one_process_though_the_learner_is_killed(cluster, settings):
    settings = (*settings, "env.id=null", "logging.tensorboard=false", "compute.workers=2")
    saving = "checkpoint.every_seconds=0"
    succeeds(*tiny(*settings, saving, "compute=slurm"), FAULT="155:parent-SIGKILL-once")
    cluster.drain()
    assert "Resuming at step" in (run := RunDirectory("run")).console_log.read_text()
    assert result(run) == result(unbroken(*settings))


def test_a_vector_environment_in_another_python_ends_like_a_local_one(cluster):
    batch = ("env.vector=true", "env.id=null", "env._target_=vector_envs.Fuses")
    submit(*batch, f"env.python={REPOSITORY}/.venv-newest/bin/python", "checkpoint.code=true")
    cluster.drain()
    assert result(RunDirectory("run")) == result(unbroken(*NUMPY, *batch))
