"""A real SLURM with strict settings and a controller that comes and goes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from slurm_cluster import LIMITS, site
from support import (
    OWN_ENV,
    command,
    result,
    strays,
    tiny,
    tiny_sweep,
    unbroken,
    wait_until,
    write_own_env,
)
from test_population import CLIMBING

from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import runs_in

HELD = ("compute=slurm", "compute.sbatch.hold=true")
HASTY = "MessageTimeout=2"
SHORT = ("train.env_steps=200", "eval.episodes=1")


def weights(run):
    return result(run)[0]


def log_calls(*programs):
    """Returns a PATH on which these note their arguments in calls.txt."""
    Path("bin").mkdir()
    for name in programs:
        note = f'echo {name} "$@" >>{Path.cwd()}/calls.txt'
        Path("bin", name).write_text(f'#!/bin/sh\n{note}\nexec {shutil.which(name)} "$@"\n')
        Path("bin", name).chmod(0o755)
    return f"{Path.cwd()}/bin:{os.environ['PATH']}"


@site("MaxArraySize=5", LIMITS, HASTY)
def test_a_sweep_finishes_at_a_strict_site_whatever_happens_meanwhile(cluster):
    cluster.limit_submissions(4)
    write_own_env()
    # The key has no effect on the weights, so three local runs serve all 24.
    swept = ["seed=0,1,2", "checkpoint.every_seconds=range(300,308)"]
    setup = "compute.setup=['export FROM_SETUP=1']"
    arguments = tiny_sweep(*OWN_ENV, *SHORT, *swept, "compute=slurm", setup)
    cluster.train(*arguments, SBATCH_EXPORT="NONE")
    write_own_env(bonus=100)
    runs = runs_in(Path("sweep"))
    assert len(cluster.jobs()) == 4
    assert [run["status"] for run in cluster.status("sweep")].count("pending") >= 20
    assert not any("rlhydra.train" in process.info["cmdline"] for process in strays())

    learner = psutil.Process(wait_until(lambda: (found := runs[0].lock.holder()) and found.pid))
    assert learner.environ()["FROM_SETUP"] == "1" and "HOME" in learner.environ()
    cluster.set_nodes("drain", "n1")
    with cluster.away():
        time.sleep(60)
        unfinished = [run for run in cluster.status("sweep") if run["status"] != "finished"]
        assert {run["status"] for run in unfinished} <= {"unknown", "running"}
    cluster.drain(900)
    expected = [weights(unbroken(*SHORT, f"seed={seed}")) for seed in range(3)]
    assert [weights(run) for run in runs] == expected * 8
    assert len(list(Path("sweep/code").iterdir())) == 1


@site(HASTY)
def test_runs_that_share_a_job_fail_and_meet_its_time_limit_by_themselves(cluster):
    swept = ["checkpoint.every_seconds=range(300,306)", "seed=0,1"]
    jobs = ["compute=slurm", "compute.runs_per_job=4", "compute.time_minutes=30"]
    # One run raises. In the second job a run hangs, once, until that job's time is up.
    faults = "0) export FAULT=55:raise FAULT_IN=300.*seed=1;; 1) export FAULT=75:hang-once;;"
    setup = f"compute.setup=['case $SLURM_ARRAY_TASK_ID in {faults} esac']"
    cluster.train(*tiny_sweep(*SHORT, *swept, *jobs, setup))
    first, failed, *others = runs = runs_in(Path("sweep"))
    ids = [run.job().id for run in runs]
    assert [job[-1] for job in ids] == list("000011112222")
    wait_until(Path("struck1").exists, 400)
    minutes = int(cluster.jobs("%M", "-j", ids[4])[0].partition(":")[0])
    cluster("scontrol", "update", f"job={ids[4]}", f"TimeLimit={minutes + 2}")  # so USR2 is due
    wait_until(lambda: "Requeueing" in Path(runs[4].job().log).read_text(), 200)
    cluster("scontrol", "update", f"job={ids[4]}", "TimeLimit=30")  # or it is due at every start
    cluster.drain(600)
    expected = [weights(unbroken(*SHORT, f"seed={seed}")) for seed in range(2)] * 6
    assert [weights(run) for run in (first, *others)] == [expected[0], *expected[2:]]
    assert re.search(r"(?s)Traceback.*the simulator broke", failed.manifest().error)
    assert any("Resuming at step" in run.console_log.read_text() for run in runs[4:8])


def test_one_run_of_a_shared_job_is_cancelled_and_the_other_goes_on(cluster):
    arguments = tiny_sweep("seed=0,1", "compute=slurm", "compute.runs_per_job=2", "compute.cores=1")
    cluster.train(*arguments, FAULT="105:hang", FAULT_IN="seed=1")
    first, second = runs_in(Path("sweep"))
    wait_until(lambda: second.manifest().progress >= 200)
    cluster.rlhydra("cancel", second.path)
    cluster.drain()
    assert result(first) == result(unbroken()) and second.manifest().status == "interrupted"


@site("MaxArraySize=5", LIMITS)
def test_arrays_are_split_and_limits_kept(cluster):
    cluster.train(*tiny_sweep(*HELD, "seed=range(8)", "hydra.sweep.dir=split"))
    assert sorted(cluster.jobs("%K")) == list("00112234")
    cluster.train(*tiny_sweep(*HELD, "seed=range(8)", "compute.max_queued=11"))
    assert len(cluster.jobs()) == 11
    cluster.limit_submissions(13)
    cluster.train(*tiny_sweep(*HELD, "seed=range(10)"))
    found = cluster.status("sweep")
    assert len(cluster.jobs()) == 13 and {run["status"] for run in found} == {"pending"}
    assert [run["note"] for run in found].count("JobHeldUser") == 5

    cluster.rlhydra("cancel", "sweep")
    assert len(cluster.jobs()) == 8
    assert {run["status"] for run in cluster.status("sweep")} == {"interrupted"}


@site(LIMITS)
def test_a_second_array_that_is_refused_is_submitted_by_the_first(cluster):
    cluster.limit_submissions(2)
    cluster.train(*tiny_sweep(*SHORT, "compute=slurm", "compute.cpus=1,2", "seed=0,1"))
    assert cluster.jobs("%C") == ["1", "1"]
    cluster.drain()
    assert [run["status"] for run in cluster.status("sweep")] == ["finished"] * 4


@site(HASTY)
def test_a_submission_that_times_out_after_it_was_taken_makes_one_job(cluster):
    Path("bin").mkdir()
    pid = (cluster.folder / "pids/slurmctld").read_text().strip()
    Path("bin/sbatch").write_text(
        f"""#!/bin/sh
        case "$*" in *--parsable*) [ -e froze ] || {{ touch froze; kill -STOP {pid}; }};; esac
        {shutil.which("sbatch")} "$@"; code=$?; kill -CONT {pid}; exit $code"""
    )
    Path("bin/sbatch").chmod(0o755)
    cluster.train(*tiny(*HELD), PATH=f"{Path.cwd()}/bin:{os.environ['PATH']}")
    assert Path("froze").exists() and cluster.jobs() == [RunDirectory("run").job().id]
    with cluster.frozen():
        assert [(r["status"], r["alive"]) for r in cluster.status("run")] == [("unknown", True)]
    assert "Started 0 of 1" in cluster.rlhydra("resume", "run")


@site(HASTY)
def test_a_job_requeues_itself_once_the_controller_is_back(cluster):
    run = RunDirectory("run")
    cluster.train(*tiny("compute=slurm"), FAULT="105:hang-once")
    wait_until(Path("struck1").exists)
    with cluster.away():
        psutil.Process(run.lock.holder().pid).parent().send_signal(signal.SIGUSR2)
        wait_until(lambda: Path(run.job().log).read_text().count("SLURM does not answer") > 1)
    cluster.drain()
    assert result(run) == result(unbroken())


def test_the_config_wins_over_variables_and_a_copy_has_no_job(cluster):
    variables = {"SBATCH_PARTITION": "urgent", "SQUEUE_PARTITION": "urgent", "SBATCH_WAIT": "1"}
    variables |= {"SCANCEL_PARTITION": "urgent", "SLURM_CLUSTERS": "other", "SBATCH_JOB_NAME": "x"}
    cluster.train(*tiny(*HELD, "compute.partition=main"), **variables)
    cluster.train(*tiny(*HELD, "run_dir=default"), **variables)
    assert sorted(cluster.jobs("%P")) == ["main", "urgent"]
    assert [run["note"] for run in cluster.status(".", **variables)] == ["JobHeldUser"] * 2

    shutil.copytree("run", "copy")
    cluster.rlhydra("cancel", "copy", **variables)
    assert len(cluster.jobs()) == 2 and cluster.status("run")[0]["status"] == "pending"
    cluster.rlhydra("cancel", "run", **variables)
    assert cluster.jobs("%P") == ["urgent"]


def test_drained_nodes_are_waited_for_but_an_impossible_request_is_refused(cluster):
    cluster.set_nodes("drain")
    for excess in ("compute.memory_gb=900", "compute.cpus=99"):
        done = command(*tiny("compute=slurm", excess), prefix=cluster.prefix)
        assert done.returncode == 1 and "node configuration is not available" in done.stderr
    assert not Path("run").exists()
    assert "No node that fits is in service" in cluster.train(*tiny("compute=slurm"))
    assert len(cluster.jobs()) == 1
    wait_until(lambda: re.search("NotAvail|DRAINED", cluster.status("run")[0]["note"] or ""))


def test_status_of_many_runs_asks_once_and_for_the_users_jobs_only(cluster):
    cluster.train(*tiny_sweep(*HELD, "seed=range(50)"))
    found = cluster.status("sweep", PATH=log_calls("squeue", "scontrol", "sacct", "sinfo"))
    assert [run["note"] for run in found] == ["JobHeldUser"] * 50
    [call] = Path("calls.txt").read_text().splitlines()
    assert call.startswith("squeue --user=0 ")

    watch = ["timeout", 8, "env", f"PATH={Path.cwd()}/bin", sys.executable, "-m", "rlhydra"]
    with pytest.raises(subprocess.CalledProcessError):
        cluster(*watch, "status", "sweep", "--watch")
    assert len(Path("calls.txt").read_text().splitlines()) <= 1 + 3  # at 0, 2 and 5 s


@site(
    "JobAcctGatherType=jobacct_gather/linux",
    "JobAcctGatherParams=OverMemoryKill",
    "JobAcctGatherFrequency=1",
    "MinJobAge=2",
)
def test_status_says_why_a_job_died(cluster):
    cluster.train(*tiny("compute=slurm", "compute.memory_gb=0.1", "run_dir=hungry"))
    cluster.train(*tiny("compute=slurm", "compute.setup=['module load mesa || exit']"))
    cluster.drain()
    hungry, unloaded = found = cluster.status(".")
    assert [run["status"] for run in found] == ["dead"] * 2
    assert "for its memory; raise compute.memory_gb" in hungry["note"]
    assert "module: command not found" in unloaded["note"]


def test_a_job_whose_gpu_tensorflow_cannot_see_fails_at_once_with_the_cure(cluster):
    done = command(
        *tiny("compute=slurm", "compute.gpus=1", "compute.wait=true"), prefix=cluster.prefix
    )
    run = RunDirectory("run")
    assert done.returncode == 1 and "TensorFlow sees no GPU. Install rlhydra[gpu]" in done.stdout
    assert run.manifest().progress == 0 and "cuda" in run.learner_log.read_text().lower()
    assert unbroken().manifest().device == "CPU"


@site("MaxArraySize=2", HASTY)
def test_only_crashes_count_as_restarts_of_workers(cluster):
    run, settings = RunDirectory("run"), ("compute.workers=3", "train.num_envs=3")
    patience = ["compute.worker_restarts=0", "compute.learner_timeout=6"]
    arguments = tiny("compute=slurm_distributed", *settings, *patience, "env.kwargs.sleep=0.1")
    cluster.train(*arguments)

    def workers():
        return [line.split()[0] for line in cluster.jobs("%i %j") if "workers" in line]

    wait_until(lambda: run.manifest().progress >= 100)
    taken = workers()
    cluster("scancel", *taken)  # as a site whose pre-emption cancels does
    wait_until(lambda: run.manifest().progress >= 300)
    assert len(taken) == 3 and not set(taken) & set(workers())
    learner = psutil.Process(run.lock.holder().pid)
    learner.suspend()
    wait_until(lambda: not workers())
    with cluster.frozen():
        learner.resume()
        time.sleep(8)
    cluster.drain()
    assert result(run) == result(unbroken(*settings))


def test_a_run_in_the_users_own_script_is_alive_for_as_long_as_slurm_says(cluster):
    run = RunDirectory("run")
    own_node = f"unshare --pid --fork --mount-proc {sys.executable} -m rlhydra.train"
    cluster("env", "FAULT=5:hang", "sbatch", "--wrap", f"exec {own_node} {' '.join(tiny())}")
    wait_until(lambda: run.exists() and run.manifest().stretches)
    run.lock.path.unlink()  # so that flock knows nothing
    silent = "from rlhydra.system import locks; locks.SILENT_SECONDS = 0; import rlhydra.__main__"
    look = [sys.executable, "-c", silent, "status", "run", "--json"]
    assert json.loads(cluster(*look))[0]["status"] == "running"
    for process in strays():
        if "rlhydra.train" in process.info["cmdline"]:
            process.kill()
    cluster.drain()
    assert json.loads(cluster(*look))[0]["status"] == "dead"


@site(HASTY)
def test_a_search_in_a_job_of_its_own_outlasts_a_requeue_an_outage_and_an_edit(cluster):
    write_own_env()
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text("# @package _global_\nagent: {gamma: 0.9}")
    search = [f"hydra.sweeper.{key}=1" for key in ("trials", "seeds", "final_seeds")]
    search += ["hydra/sweeper=tune", "hydra.sweeper.controller.job=true", "agent.tau=0.1,0.2"]
    arguments = tiny_sweep(*OWN_ENV, *SHORT, *search, "compute=slurm", "experiment=mine")
    cluster.set_nodes("drain")
    job = re.search(r"Job (\d+) runs", cluster.train("--config-dir", "conf", *arguments))[1]
    write_own_env(bonus=100)
    Path("conf/experiment/mine.yaml").write_text("broken: [")
    assert f"job {job}: pending" in cluster.rlhydra("status", "sweep")
    done = command("resume", "sweep", module="rlhydra", prefix=cluster.prefix)
    assert done.returncode and len(cluster.jobs()) == 1

    cluster.set_nodes("resume")
    wait_until(lambda: (runs := runs_in(Path("sweep"))) and (own := runs[0].job()) and own.id)
    with cluster.away():
        time.sleep(8)
    cluster("scancel", "--signal=USR2", job)
    cluster.drain(400)
    assert "Requeueing" in Path(f"sweep/logs/slurm/{job}.log").read_text()
    [trial] = json.loads(Path("sweep/search.json").read_text())["trials"]
    assert trial["state"] == "complete" and trial["final_scores"][0] < 0
    assert {run.stored_values()["agent"]["gamma"] for run in runs_in(Path("sweep"))} == {0.9}


def test_cancel_stops_a_controller_that_has_not_started(cluster):
    controller = ["hydra.sweeper.controller.job=true", "hydra.sweeper.controller.sbatch.hold=true"]
    cluster.train(*CLIMBING, "compute=slurm", *controller)
    assert cluster.jobs("%C %m") == ["1 2G"]
    assert "Its job was cancelled" in cluster.rlhydra("cancel", "sweep")
    assert cluster.jobs() == []


@site("PrivateData=nodes")
def test_a_user_who_may_not_see_nodes_gets_the_host_name(cluster):
    nobody = [
        "setpriv",
        "--reuid=65534",
        "--clear-groups",
        "--regid=65534",
        shutil.which("scontrol"),
    ]
    Path("bin").mkdir()
    Path("bin/scontrol").write_text(f'#!/bin/sh\nexec {" ".join(nobody)} "$@"\n')
    Path("bin/scontrol").chmod(0o755)
    script = "from rlhydra.launchers.slurm.pool import *; print(learner_address(None))"
    words = ["SLURMD_NODENAME=n1", sys.executable, "-c", script]
    assert cluster("env", *words) == "127.0.0.1"
    assert cluster("env", f"PATH={Path.cwd()}/bin", *words) == os.uname().nodename


def test_the_site_check_reports_what_the_nodes_saw(cluster):
    script = """
from rlhydra.config.composition import compose_config
from rlhydra.tools.checking.site import check_site
import sys
for finding in check_site(compose_config(sys.argv[1:]).compute, print): print(finding)"""
    broken = cluster(sys.executable, "-c", script, "compute=slurm", "compute.setup=['exit 1']")
    assert "FAILED   Python starts on the node" in broken
    printed = cluster.rlhydra("check", *tiny("compute=slurm_distributed"))
    for words in ("tensorflow 2.15.1", "flock holds\n", "USR2 came about", "n2 reached n1 at"):
        assert words in printed
    assert "FAILED" not in printed and list(Path().iterdir()) == []
