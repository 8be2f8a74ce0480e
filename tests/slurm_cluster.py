"""A real two-node SLURM. The cluster and every command are in a private network."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import status, succeeds, wait_until

PROGRAMS = ["slurmctld", "slurmd", "slurmdbd", "sbatch", "munged", "mariadbd", "ip", "nsenter"]
SCRIPT = Path(__file__).with_name("cluster.sh")


class Cluster:
    def __init__(self, network_pid, folder):
        self.folder = Path(folder)
        self.prefix = ["nsenter", "--target", str(network_pid), "--net"]

    def __call__(self, *words):
        return subprocess.check_output([*self.prefix, *map(str, words)], text=True).strip()

    def train(self, *arguments, **variables):
        return succeeds(*arguments, prefix=self.prefix, **variables)

    def rlhydra(self, *arguments, **variables):
        return succeeds(*arguments, module="rlhydra", prefix=self.prefix, **variables)

    def status(self, directory, **variables):
        return status(directory, prefix=self.prefix, **variables)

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


@pytest.fixture
def cluster(request, monkeypatch):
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
        monkeypatch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        run = Cluster(holder.pid, folder)
        lines = getattr(request, "param", ())
        accounting = f"ACCT={int(any('Accounting' in line for line in lines))}"
        run("env", "-C", "/", accounting, "MORE=" + "\n".join(lines), SCRIPT, "up", folder)
        try:
            yield run
        finally:
            run(SCRIPT, "down", folder)


def site(*lines):
    """Adds them to slurm.conf. One that speaks of accounting brings slurmdbd along."""
    return pytest.mark.parametrize("cluster", [lines], indirect=True, ids=[lines[0]])


LIMITS = "AccountingStorageEnforce=limits"
with_accounting = site(LIMITS)
