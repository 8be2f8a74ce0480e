"""A real two-node SLURM in a private network, which its commands on the test's PATH enter."""

import contextlib
import io
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import NUMPY, cli, tiny, tiny_sweep, wait_until, with_variables

from rlhydra.launchers.requested_config import requested_config
from rlhydra.launchers.single import launch_one

PROGRAMS = ["slurmctld", "slurmd", "slurmdbd", "sbatch", "munged", "mariadbd", "ip", "nsenter"]
CLIENTS = ["sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "sinfo", "squeue"]
SCRIPT = Path(__file__).with_name("cluster.sh")
HASTY = "MessageTimeout=2"
STRICT = ("AccountingStorageEnforce=limits", "MaxArraySize=2", HASTY)


class Cluster:
    def __init__(self, network_pid, folder):
        self.folder = Path(folder)
        self.prefix = ["nsenter", "--target", str(network_pid), "--net"]
        self.programs = {name: shutil.which(name) for name in CLIENTS}
        enter = " ".join([shutil.which("nsenter"), *self.prefix[1:]])
        for name, program in self.programs.items():
            write_program(self.folder / "bin" / name, f'exec {enter} {program} "$@"')

    def __call__(self, *words):
        variables = os.environ | {"SLURM_CONF": str(self.folder / "slurm.conf")}
        line = [*self.prefix, *map(str, words)]
        return subprocess.check_output(line, env=variables, text=True).strip()

    def jobs(self, fields="%i", *options):
        return self("squeue", "--noheader", "--array", f"--format={fields}", *options).splitlines()

    def limit_submissions(self, count):
        self("sacctmgr", "-i", "modify", "user", "root", "set", f"MaxSubmitJobs={count}")
        wait_until(lambda: f"MaxSubmitJobs={count}(" in self("scontrol", "show", "assoc_mgr"))

    def set_nodes(self, state, nodes="n1,n2"):
        self("scontrol", "update", f"nodename={nodes}", f"state={state}", "reason=test")

    @contextlib.contextmanager
    def frozen(self):
        """Calls time out meanwhile, and the controller carries them out afterwards."""
        pid = int((self.folder / "pids/slurmctld").read_text())
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    @contextlib.contextmanager
    def away(self):
        self(SCRIPT, "stop-controller", self.folder)
        try:
            yield
        finally:
            self("env", "-C", "/", SCRIPT, "start-controller", self.folder)

    def preempt(self, node):
        self(
            "sbatch", "-p", "urgent", "-w", node, "--exclusive", "-o", os.devnull, "--wrap", "true"
        )

    def drain(self, seconds=200):
        wait_until(lambda: not self("squeue", "--noheader"), seconds)

    def accounted(self, job_id):
        def ended():
            state = self("sacct", "-nXP", "-j", job_id, "-o", "state")
            return state not in ("", "PENDING", "RUNNING", "REQUEUED") and state

        return wait_until(ended)

    def reset(self):
        self("scancel", "--user=root")
        self.drain(60)
        if drained := self("sinfo", "-hN", "-p", "main", "-t", "drain", "-o", "%N").split():
            self.set_nodes("resume", ",".join(drained))
        self.limit_submissions(1000)


@contextlib.contextmanager
def running_cluster(lines):
    path = f"{os.environ['PATH']}:/usr/sbin"
    if os.geteuid() or not all(shutil.which(name, path=path) for name in PROGRAMS):
        pytest.skip("needs root, and the SLURM packages that .ci/run installs")
    if subprocess.call(["unshare", "--net", "true"]):
        pytest.skip("needs network namespaces")
    network = "ip link set lo up; ip addr add 127.0.0.2/8 dev lo; echo; cat"
    with (
        subprocess.Popen(
            ["unshare", "--net", "sh", "-c", network], stdin=-1, stdout=-1, cwd="/"
        ) as holder,
        tempfile.TemporaryDirectory(prefix="slurm-") as folder,
    ):
        holder.stdout.readline()
        Path(folder).chmod(0o755)  # MUNGE insists
        run = Cluster(holder.pid, folder)
        accounting = f"ACCT={int(lines == STRICT)}"
        run("env", "-C", "/", accounting, "MORE=" + "\n".join(lines), SCRIPT, "up", folder)
        try:
            yield run
        finally:
            run(SCRIPT, "down", folder)
            holder.kill()  # a process forked since may hold its input open


@pytest.fixture(scope="session")
def strict_cluster():
    """Its database takes seconds to start and stop, so tests share it. Any other takes half one."""
    with running_cluster(STRICT) as shared:
        yield shared


@pytest.fixture
def cluster(request, monkeypatch):
    with contextlib.ExitStack() as stack:
        if (lines := getattr(request, "param", ())) == STRICT:
            run = request.getfixturevalue("strict_cluster")
            stack.callback(run.reset)
        else:
            run = stack.enter_context(running_cluster(lines))
        monkeypatch.setenv("SLURM_CONF", str(run.folder / "slurm.conf"))
        monkeypatch.setenv("PATH", f"{run.folder}/bin:{os.environ['PATH']}")
        yield run


def site(*lines):
    """Adds them to slurm.conf."""
    return pytest.mark.parametrize("cluster", [lines], indirect=True, ids=[lines[0]])


at_a_strict_site = site(*STRICT)  # the only one with accounting


def write_program(path, script):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f"#!/bin/bash\n{script}\n")
    Path(path).chmod(0o755)


def on_slurm(*overrides):
    return tiny(*NUMPY, "compute=slurm", "checkpoint.code=false", *overrides)


def sweep_on_slurm(*overrides):
    return tiny_sweep(*NUMPY, "compute=slurm", "checkpoint.code=false", *overrides)


def submit(*overrides, exit_code=0, **variables):
    """One run, from this process. Returns what was printed."""
    return _printed(
        lambda: launch_one(requested_config(on_slurm(*overrides))), exit_code, variables
    )


def control(*arguments, **variables):
    """The `rlhydra` command in this process. Returns what was printed."""
    return _printed(lambda: cli(*arguments), 0, variables)


def _printed(function, exit_code, variables):
    with (
        with_variables(variables),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        assert function() == exit_code, printed.getvalue()
    return printed.getvalue()


def waiting():
    """How many processes FAULT=STEP:wait has held so far."""
    return len(list(Path().glob("waiting*")))
