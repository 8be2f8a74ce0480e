"""A real SLURM with strict settings and a controller that comes and goes."""

import itertools
import json
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
from fakes import here, succeeded
from forked import forked, forked_succeeds
from slurm_cluster import (
    HASTY,
    at_a_strict_site,
    control,
    site,
    submit,
    sweep_on_slurm,
    waiting,
    write_program,
)
from support import (
    NUMPY,
    OWN_ENV,
    configure,
    result,
    states,
    status,
    strays,
    succeeds,
    tiny,
    unbroken,
    wait_until,
    with_variables,
    write_own_env,
)
from test_population import CLIMBING

from rlhydra.errors import SlurmError
from rlhydra.launchers.single import launch_one
from rlhydra.launchers.slurm.pool import learner_address
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import runs_in
from rlhydra.system import locks, slurm
from rlhydra.tools.checking.site import check_site

HELD = "compute.sbatch.hold=true"
WITH_CODE = "checkpoint.code=true"


def weights(run):
    return result(run)[0]


def local_weights(seed):
    return weights(unbroken(*NUMPY, f"seed={seed}") if seed else unbroken(*NUMPY))


@pytest.fixture
def calls(cluster, monkeypatch):
    """Returns a function that lists the questions put to SLURM so far."""
    (log := Path("calls.txt").absolute()).touch()
    for name in ("squeue", "scontrol", "sacct", "sinfo"):
        write_program(f"bin/{name}", f'echo {name} "$@" >>{log}\nexec {shutil.which(name)} "$@"')
    monkeypatch.setenv("PATH", f"{Path.cwd()}/bin:{os.environ['PATH']}")
    return lambda: log.read_text().splitlines()


@at_a_strict_site
def test_a_sweep_finishes_at_a_strict_site_whatever_happens_meanwhile(cluster):
    cluster.limit_submissions(2)
    write_own_env()
    setup = "compute.setup=['export FAULT=105:wait']"
    succeeds(*sweep_on_slurm(*OWN_ENV, "seed=range(4)", setup, WITH_CODE), SBATCH_EXPORT="NONE")
    write_own_env(bonus=100)
    runs = runs_in(Path("sweep"))
    assert len(cluster.jobs()) == 2 and states("sweep")[2:] == ["pending"] * 2
    assert not any("rlhydra.train" in process.info["cmdline"] for process in strays())

    wait_until(lambda: waiting() == 2)
    assert "HOME" in psutil.Process(runs[0].lock.holder().pid).environ()
    cluster.set_nodes("drain", "n1")
    with cluster.away():
        assert states("sweep") == ["running", "running", "unknown", "unknown"]
        Path("go").touch()
        wait_until(lambda: runs[2].lock.is_held() or runs[2].manifest().finished)
    cluster.drain()
    assert [weights(run) for run in runs] == [local_weights(seed) for seed in range(4)]
    assert len(list(Path("sweep/code").iterdir())) == 1


def test_a_shared_job_that_meets_its_time_limit_requeues_with_the_unfinished_run(cluster):
    jobs = ["compute.runs_per_job=2", "compute.time_minutes=30"]
    succeeded(here(*sweep_on_slurm("seed=0,1", *jobs), FAULT="75:hang-once", FAULT_IN="seed=0"))
    hung, other = runs_in(Path("sweep"))
    [job] = {hung.job().id, other.job().id}
    wait_until(lambda: Path("struck1").exists() and other.manifest().finished)
    cluster("scontrol", "update", f"job={job}", "TimeLimit=2")  # SLURM looks every 30 s
    wait_until(lambda: "Requeueing" in Path(hung.job().log).read_text())
    cluster("scontrol", "update", f"job={job}", "TimeLimit=30")  # or USR2 is due at every start
    cluster.drain()
    assert [weights(hung), weights(other)] == [local_weights(0), local_weights(1)]
    assert "Resuming at step" in hung.console_log.read_text()
    assert other.console_log.read_text().count("Run directory") == 1


def test_one_run_of_a_shared_job_is_cancelled_and_the_other_goes_on(cluster):
    arguments = sweep_on_slurm("seed=0,1", "compute.runs_per_job=2", "compute.cores=1")
    succeeded(here(*arguments, FAULT="105:wait"))
    first, second = runs_in(Path("sweep"))
    wait_until(lambda: waiting() == 2)
    control("cancel", second.path)
    Path("go").touch()
    cluster.drain()
    assert result(first) == result(unbroken(*NUMPY)) and second.manifest().status == "interrupted"
    assert "Resuming" not in first.console_log.read_text()


@at_a_strict_site
def test_arrays_are_split_and_limits_kept(cluster):
    succeeded(here(*sweep_on_slurm(HELD, "seed=range(5)", "hydra.sweep.dir=split")))
    assert sorted(cluster.jobs("%K")) == [*"0011", "N/A"]
    succeeded(here(*sweep_on_slurm(HELD, "seed=range(3)", "compute.max_queued=6")))
    assert len(cluster.jobs()) == 6
    cluster.limit_submissions(9)
    succeeded(here(*sweep_on_slurm(HELD, "seed=range(7)")))
    found = status("sweep")
    assert len(cluster.jobs()) == 9 and {run["status"] for run in found} == {"pending"}
    assert [run["note"] for run in found].count("JobHeldUser") == 4

    control("cancel", "sweep")
    assert len(cluster.jobs()) == 5 and set(states("sweep")) == {"interrupted"}


@site(HASTY)
def test_a_submission_that_times_out_after_it_was_taken_makes_one_job(cluster):
    pid = (cluster.folder / "pids/slurmctld").read_text().strip()
    write_program(
        "bin/sbatch",
        f"""case "$*" in *--parsable*) [ -e froze ] || {{ touch froze; kill -STOP {pid}; }};; esac
        {shutil.which("sbatch")} "$@"; code=$?; kill -CONT {pid}; exit $code""",
    )
    submit(HELD, PATH=f"{Path.cwd()}/bin:{os.environ['PATH']}")
    assert Path("froze").exists() and cluster.jobs() == [RunDirectory("run").job().id]
    with cluster.frozen():
        assert [(run["status"], run["alive"]) for run in status("run")] == [("unknown", True)]
    assert "Started 0 of 1" in control("resume", "run")


def test_the_config_wins_over_variables_and_a_copy_has_no_job(cluster):
    variables = {"SBATCH_PARTITION": "urgent", "SQUEUE_PARTITION": "urgent", "SBATCH_WAIT": "1"}
    variables |= {"SCANCEL_PARTITION": "urgent", "SLURM_CLUSTERS": "other", "SBATCH_JOB_NAME": "x"}
    submit(HELD, "compute.partition=main", **variables)
    submit(HELD, "run_dir=default", **variables)
    assert sorted(cluster.jobs("%P")) == ["main", "urgent"]
    with with_variables(variables):
        assert [run["note"] for run in status(".")] == ["JobHeldUser"] * 2

    shutil.copytree("run", "copy")
    control("cancel", "copy", **variables)
    assert len(cluster.jobs()) == 2 and states("run") == ["pending"]
    control("cancel", "run", **variables)
    assert cluster.jobs("%P") == ["urgent"]


def test_drained_nodes_are_waited_for_but_an_impossible_request_is_refused(cluster):
    cluster.set_nodes("drain")
    for excess in ("compute.memory_gb=900", "compute.cpus=99"):
        with pytest.raises(SlurmError, match="node configuration is not available"):
            submit(excess)
    assert not Path("run").exists()
    assert "No node that fits is in service" in submit()
    assert len(cluster.jobs()) == 1
    wait_until(lambda: re.search("NotAvail|DRAINED", status("run")[0]["note"] or ""))


def test_status_of_many_runs_asks_once_and_for_the_users_jobs_only(calls, monkeypatch):
    succeeded(here(*sweep_on_slurm(HELD, "seed=range(5)")))
    Path("calls.txt").write_text("")
    assert [run["note"] for run in status("sweep")] == ["JobHeldUser"] * 5
    [call] = calls()
    assert call.startswith("squeue --user=0 ")

    sleep = mock.Mock(side_effect=[None, None, TimeoutError])
    monkeypatch.setattr("rlhydra.cli.control.time", SimpleNamespace(sleep=sleep))
    with pytest.raises(TimeoutError):
        control("status", "sweep", "--watch")
    assert [call.args[0] for call in sleep.mock_calls] == [2, 3, 4.5] and len(calls()) == 1 + 3


@site(
    "JobAcctGatherType=jobacct_gather/linux",
    "JobAcctGatherParams=OverMemoryKill",
    "JobAcctGatherFrequency=1",
    "MinJobAge=2",
)
def test_status_says_why_a_job_died(cluster):
    submit("compute.memory_gb=0.1", "run_dir=hungry", FAULT="5:hang")
    submit("compute.setup=['module load mesa || exit']")
    cluster.drain()
    hungry, unloaded = found = status(".")
    assert [run["status"] for run in found] == ["dead"] * 2
    assert "for its memory; raise compute.memory_gb" in hungry["note"]
    assert "module: command not found" in unloaded["note"]


def test_a_job_whose_gpu_tensorflow_cannot_see_fails_at_once_with_the_cure(cluster, capsys):
    assert launch_one(configure("compute=slurm", "compute.gpus=1", "compute.wait=true")) == 1
    run = RunDirectory("run")
    assert "TensorFlow sees no GPU. Install rlhydra[gpu]" in capsys.readouterr().out
    assert run.manifest().progress == 0 and "cuda" in run.learner_log.read_text().lower()
    assert unbroken().manifest().device == "CPU"


def test_only_crashes_count_as_restarts_of_workers(cluster):
    run = RunDirectory("run")
    patience = ["compute.worker_restarts=0", "compute.learner_timeout=3"]
    submit("compute=slurm_distributed", *patience, FAULT="55:wait")

    def workers():
        return [line.split()[0] for line in cluster.jobs("%i %j") if "workers" in line]

    wait_until(waiting)
    [taken] = workers()
    cluster("scancel", taken)  # as a site whose pre-emption cancels does
    wait_until(lambda: waiting() == 2)
    assert taken not in workers()
    learner = psutil.Process(run.lock.holder().pid)
    learner.suspend()
    wait_until(lambda: not workers())
    Path("go").touch()
    learner.resume()
    cluster.drain()
    assert result(run) == result(unbroken(*NUMPY))


def test_a_run_in_the_users_own_script_is_alive_for_as_long_as_slurm_says(cluster, monkeypatch):
    run = RunDirectory("run")
    own_node = f"unshare --pid --fork --mount-proc {sys.executable} -m rlhydra.train"
    cluster("env", "FAULT=5:wait", "sbatch", "--wrap", f"exec {own_node} {' '.join(tiny(*NUMPY))}")
    wait_until(waiting)
    run.lock.path.unlink()  # so that flock knows nothing
    monkeypatch.setattr(locks, "SILENT_SECONDS", 0)
    assert states("run") == ["running"]
    for process in strays():
        if "rlhydra.train" in process.info["cmdline"]:
            process.kill()
    cluster.drain()
    assert states("run") == ["dead"]


@site(HASTY)
def test_a_search_in_a_job_of_its_own_outlasts_a_requeue_an_outage_and_an_edit(cluster, calls):
    write_own_env()
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text("# @package _global_\nagent: {gamma: 0.9}")
    search = [f"hydra.sweeper.{key}=1" for key in ("trials", "seeds", "final_seeds")]
    search += ["hydra/sweeper=tune", "hydra.sweeper.controller.job=true", "agent.tau=0.1,0.2"]
    arguments = [
        "--config-dir",
        "conf",
        *sweep_on_slurm(*OWN_ENV, *search, WITH_CODE, "experiment=mine"),
    ]
    cluster.set_nodes("drain")
    job = re.search(r"Job (\d+) runs", forked_succeeds(*arguments, FAULT="5:wait"))[1]
    write_own_env(bonus=100)
    Path("conf/experiment/mine.yaml").write_text("broken: [")
    assert f"job {job}: pending" in control("status", "sweep")
    assert forked("resume", "sweep", module="rlhydra").returncode and len(cluster.jobs()) == 1

    cluster.set_nodes("resume")
    wait_until(waiting)
    with cluster.away():
        asked = len(calls())
        wait_until(lambda: len(calls()) >= asked + 2)  # so the first has had no answer
    cluster("scancel", "--signal=USR2", job)
    wait_until(lambda: "Requeueing" in Path(f"sweep/logs/slurm/{job}.log").read_text())
    Path("go").touch()
    cluster.drain()
    found, runs = json.loads(Path("sweep/search.json").read_text()), runs_in(Path("sweep"))
    [trial] = found["trials"]
    assert found["winner"] == 0 and trial["state"] == "complete" and trial["final_scores"][0] < 0
    assert len({run.job().id for run in runs}) == 2
    assert {run.stored_values()["agent"]["gamma"] for run in runs} == {0.9}


def test_cancel_stops_a_controller_that_has_not_started(cluster):
    controller = ["hydra.sweeper.controller.job=true", "hydra.sweeper.controller.sbatch.hold=true"]
    succeeded(here(*CLIMBING, "compute=slurm", *controller))
    assert cluster.jobs("%C %m") == ["1 2G"]
    assert "Its job was cancelled" in control("cancel", "sweep")
    assert cluster.jobs() == []


@site("PrivateData=nodes")
def test_a_user_who_may_not_see_nodes_gets_the_host_name(cluster, monkeypatch):
    monkeypatch.setenv("SLURMD_NODENAME", "n1")
    assert learner_address(None) == "127.0.0.1"
    nobody = [*cluster.prefix, "setpriv", "--reuid=65534", "--clear-groups", "--regid=65534"]
    write_program("bin/scontrol", f'exec {" ".join(nobody)} {cluster.programs["scontrol"]} "$@"')
    monkeypatch.setenv("PATH", f"{Path.cwd()}/bin:{os.environ['PATH']}")
    assert "ClusterName" in slurm.call("scontrol", "show", "config")
    assert learner_address(None) == os.uname().nodename


def test_the_site_check_reports_what_the_nodes_saw(cluster, monkeypatch):
    monkeypatch.setattr(slurm, "pauses", lambda *_: itertools.repeat(0.5))
    monkeypatch.setattr("rlhydra.cli.check.run_checks", lambda config: ())  # these need no SLURM
    *_, last = check_site(configure("compute=slurm", "compute.setup=['exit 1']").compute, print)
    assert "FAILED   Python starts on the node" in str(last)

    def signal_early():
        """SLURM would take up to a minute. The test of a shared job's time limit waits for it."""
        wait_until(lambda: len(list(Path().glob("*/[01].json"))) == 2, 60)
        script = cluster("scontrol", "write", "batch_script", *cluster.jobs(), "-")
        cluster("scancel", "--signal=USR2", *cluster.jobs())
        return script.splitlines()

    with ThreadPoolExecutor() as threads:
        script = threads.submit(signal_early)
        printed = control("check", *tiny("compute=slurm_distributed"))
    assert {"#SBATCH --signal=USR2@120", "#SBATCH --time=3"} <= set(script.result())
    for words in ("tensorflow 2.15.1", "flock holds\n", "USR2 came about", "n2 reached n1 at"):
        assert words in printed
    assert "FAILED" not in printed and list(Path().iterdir()) == []
