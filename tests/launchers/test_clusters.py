"""Sites with several clusters, newer versions of SLURM, and a job's first seconds."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf
from slurm_cluster import at_a_strict_site, control, submit, write_program
from support import cli, configure, status, wait_until

from rlhydra.errors import ConfigError
from rlhydra.launchers.preflight import Preflight
from rlhydra.launchers.single import launch_one
from rlhydra.launchers.slurm.backlog import Backlog
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.launch_record import Job
from rlhydra.system import slurm
from rlhydra.tools.checking import site, site_probe

ON_SLURM = ("compute=slurm", "checkpoint.code=false")


@pytest.fixture
def stand_in(monkeypatch):
    """Makes a shell script take the place of a program."""
    monkeypatch.setenv("PATH", f"{Path.cwd()}/bin:{os.environ['PATH']}")

    def write(program, script):
        write_program(f"bin/{program}", script)

    for program in ("sbatch", "squeue", "scancel", "scontrol", "srun"):
        write(program, "exit 1")
    return write


@pytest.fixture
def two_clusters(stand_in):
    """Each keeps its queue in a file, and each calls its job 7."""
    which = 'queue=home; [[ "$*" =~ --clusters=([a-z]+) ]] && queue=${BASH_REMATCH[1]}\n'
    stand_in(
        "sbatch",
        which + '[[ "$*" =~ --test-only ]] && exit; [[ "$*" =~ --job-name=([^ ]+) ]]\n'
        'echo "7|7|PENDING|N/A|on $queue|${BASH_REMATCH[1]}" >$queue; echo "7;$queue"',
    )
    stand_in("squeue", which + 'echo "CLUSTER: $queue"; cat $queue; true')
    stand_in("scancel", which + "rm $queue")


def submitted(log=""):
    run = RunDirectory("run")
    with run.lock.held():
        run.prepare(configure("compute=slurm"))
    Path("7.log").write_text(log)
    run.record_job(Job("7", "mine", log=str(Path("7.log").absolute())))
    return run


def test_runs_on_two_clusters_with_one_job_id_are_told_apart(two_clusters):
    assert launch_one(configure(*ON_SLURM, "run_dir=all/far", "compute.cluster=far")) == 0
    assert launch_one(configure(*ON_SLURM, "run_dir=all/near")) == 0
    assert [run["note"] for run in status("all")] == ["on far", "on home"]
    with pytest.raises(ConfigError, match=r"still has jobs under compute\.cluster=far"):
        Backlog(Path("all/far").absolute()).check_cluster(None)

    assert cli("cancel", "all/far") == 0
    assert [run["status"] for run in status("all")] == ["interrupted", "pending"]
    assert launch_one(configure(*ON_SLURM, "run_dir=all/far", "compute.cluster=third")) == 0
    assert [run["note"] for run in status("all")] == ["on third", "on home"]


@pytest.mark.parametrize(
    "runs",
    [
        ["compute.cluster=a", "compute.cluster=b"],
        ["compute.cluster='a,b'"],
        ["compute.cluster=all"],
        ["compute.sbatch.cluster=a"],
    ],
)
def test_jobs_that_could_not_be_found_again_are_refused(two_clusters, runs):
    with pytest.raises(ConfigError, match=r"one cluster|Use compute\.cluster"):
        Preflight().check([configure(*ON_SLURM, text) for text in runs], inputs=False)


def test_a_job_that_a_federation_started_elsewhere_is_alive(stand_in):
    stand_in(
        "squeue",
        '[[ "$*" =~ --federation ]] && echo "7|7|RUNNING|1000|None|mine"\n'
        'echo "7|7|REVOKED|1000|None|mine"',
    )
    assert status(submitted().path)[0]["alive"]


def test_a_call_over_the_rate_limit_is_repeated(stand_in):
    refusal = "sbatch: error: Batch job submission failed: Rate limit exceeded. Retry momentarily"
    stand_in("sbatch", f"[ -e asked ] && echo 7 && exit; touch asked; echo '{refusal}' >&2; exit 1")
    assert slurm.call("sbatch") == "7\n"


def test_calls_keep_the_way_to_sign_in_and_drop_what_belongs_to_our_job(stand_in, monkeypatch):
    monkeypatch.setenv("SLURM_SACK_SOCKET", "sack.socket")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "5")
    stand_in("sbatch", 'echo "$SLURM_SACK_SOCKET,$SLURM_MEM_PER_NODE"')
    assert slurm.call("sbatch") == "sack.socket,\n"


@pytest.mark.parametrize(
    ("reason", "note"),
    [
        ("", "Its job was cancelled"),
        (" DUE to SIGNAL Terminated", "Its job was cancelled"),
        (" DUE TO TIME LIMIT", "It reached its time limit"),
    ],
)
def test_status_reads_the_logs_of_old_and_new_versions(stand_in, reason, note):
    stand_in("squeue", "true")
    run = submitted(f"error: *** JOB 7 ON n1 CANCELLED AT 2025-06-01T10:00:00{reason} ***\n")
    assert status(run.path)[0]["note"].startswith(note)


@pytest.mark.parametrize("moment", ["setup", "start"])
def test_a_job_that_gets_usr2_before_it_has_handlers_requeues(two_clusters, stand_in, moment):
    Path("early").mkdir()
    Path("early/sitecustomize.py").write_text(
        "import os, signal\n"
        "if not os.path.exists('sent'): os.mkdir('sent'); signal.raise_signal(signal.SIGUSR2)"
    )
    line = {"setup": "kill -USR2 $$", "start": "export PYTHONPATH=early"}[moment]
    assert launch_one(configure(*ON_SLURM, f"compute.setup=['{line}']")) == 0
    run = RunDirectory("run")
    stand_in("srun", 'while [[ $1 == --* ]]; do shift; done; "$@"')
    stand_in("scontrol", 'echo "$@" >>asked')
    Path("home").write_text(f"7|7|RUNNING|1000|None|{run.job().name}")
    [script] = run.logs.glob("slurm/*.sh")
    variables = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": run.job().name}
    subprocess.run(["bash", script], env=os.environ | variables, timeout=100)
    assert Path("asked").read_text() == "requeue 7\n"
    assert (run.manifest().status, run.job().idle_requeues) == ("interrupted", 1)


@at_a_strict_site
def test_a_job_on_another_cluster_is_requeued_at_its_start_and_cancelled(cluster, monkeypatch):
    # This machine's own controller does not exist, so a call that lacks --clusters cannot pass.
    ours = Path(os.environ["SLURM_CONF"]).read_text().replace("ClusterName=test", "ClusterName=own")
    Path("own.conf").write_text(re.sub(r"SlurmctldPort=\d+", "SlurmctldPort=16899", ours))
    monkeypatch.setenv("SLURM_CONF", str(Path("own.conf").absolute()))
    Path("slow").mkdir()
    Path("slow/sitecustomize.py").write_text(
        "import os, time\nif not os.path.exists('starting'): os.mkdir('starting'); time.sleep(99)"
    )
    setup = "compute.setup=['export PYTHONPATH=slow:$PYTHONPATH']"
    submit("compute.cluster=test", setup)
    job = RunDirectory("run").job()
    wait_until(Path("starting").exists)
    cluster.set_nodes("drain")
    cluster("scancel", "--signal=USR2", job.id)
    wait_until(lambda: cluster.jobs("%T") in ([], ["PENDING"]))
    assert [(run["status"], run["alive"]) for run in status("run")] == [("pending", True)]
    control("cancel", "run")
    assert cluster.jobs() == []


def gpu_finding(**seen):
    node = site_probe.NodeReport("n1", 1, "python", {}, "held", device="NVIDIA B200", **seen)
    found = site._findings(configure("compute=slurm", "compute.gpus=1").compute, [node], "")
    return next(finding for finding in found if finding.check == site.GPU)


def test_the_site_check_passes_a_gpu_only_after_an_update_there():
    assert gpu_finding().outcome == "failed" and "did not end within 3" in gpu_finding().detail
    failed = gpu_finding(update_error="no kernel image is available")
    assert failed.outcome == "failed" and "no kernel image" in failed.detail
    assert gpu_finding(update_seconds=41.26)[1:3] == (
        "passed",
        "NVIDIA B200; its first update took 41.3 s",
    )


def test_the_site_checks_update_does_not_fall_back_on_another_device():
    before = tf.config.get_soft_device_placement()
    try:
        assert site_probe._time_an_update("/CPU:0") > 0
        with pytest.raises((tf.errors.InvalidArgumentError, RuntimeError), match="GPU:9"):
            site_probe._time_an_update("/GPU:9")
    finally:
        tf.config.set_soft_device_placement(before)
