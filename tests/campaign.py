"""Strikes real runs with signals at random moments, and checks that it changed nothing.

make faults [ARGS="--faults 300 --seed 0 --work sac xla"]

The seed fixes the faults and their delays. Where exactly each one lands is up to the scheduler.
"""

import argparse
import contextlib
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import conftest  # noqa: F401 - starts TensorFlow as a run does, before `support` imports it
import numpy as np
import psutil
from broken_migrations import results_after
from slurm_cluster import running_cluster
from support import OFFLINE, REPOSITORY, fitted, result, strays, tiny, unbroken, wait_until

from rlhydra.runs.directory import RunDirectory

COMMON = ("env.id=toy_envs:Beacon-v0", "env.eval_kwargs.evaluation=true", "logging.progress=false")
WORK = {  # an agent and its overrides
    "sac": ("sac", "buffer.n_step=3"),
    "ppo": ("ppo", "compute.workers=2"),
    "td3_bc": ("td3_bc",),
    "hindsight": ("sac", "buffer=her", "env.id=toy_envs:GoalBeacon-v0", "allow=[goal_functions]"),
    "priorities": ("td3", "buffer=prioritized", "buffer.capacity=1000"),
    "pages": ("sac", "env.id=toy_envs:WideBeacon-v0", "buffer.capacity=2000"),  # saved by parts
    "xla": ("sac", "train.compiler=xla"),
    "callback": ("sac", "callbacks.nudge._target_=own_code.Nudge"),
    "warm_start": ("sac", "init.replay=true"),
    "vector": ("ppo", "env.vector=true", "env.id=vector_envs:Beacons-v0", "train.num_envs=4"),
    "other_python": ("sac", "env.vector=true", f"env.python={sys.executable}"),
    "two_nodes": ("ppo", "compute.workers=2"),  # on the tests' own SLURM, which needs root
}
SIGNALS = ("SIGKILL", "SIGTERM", "SIGSTOP")
VICTIMS = ("learner", "worker")
MOMENTS = ("start-up", "collection", "evaluation", "mid-save")
PATIENCE_SECONDS = 200  # any longer wait is a hang


class Fault(NamedTuple):
    signal: str
    victim: str
    moment: str  # offline, collection is a round of updates
    luck: float  # in [0, 1): the delay, which worker, and how long a pause lasts


def draw_faults(rng, count):
    """Every kind comes once before any comes again."""
    kinds = list(itertools.product(SIGNALS, VICTIMS, MOMENTS))
    order = itertools.chain.from_iterable(rng.permutation(len(kinds)) for _ in itertools.count())
    return [Fault(*kinds[at], rng.random()) for at in itertools.islice(order, count)]


class Siege:
    """One run, which is started again whenever a fault ends it."""

    placement = ("compute=local",)

    def __init__(self, settings, name):
        self.run = RunDirectory(name)
        self.offline = any(text.startswith("dataset.") for text in settings)
        placement = [*self.placement, "checkpoint.every_seconds=0.2", "compute.worker_timeout=8"]
        self.arguments = tiny(
            *settings, *placement, "compute.worker_restarts=99", f"run_dir={name}"
        )
        self.command = None

    def strike(self, fault):
        """Returns whether it did; it cannot once the run has finished."""
        if fault.moment == "start-up" and self.command:
            for learner in self._learners():  # uncounted: it only makes room for another start
                with contextlib.suppress(psutil.NoSuchProcess):
                    self._signal(learner, fault._replace(signal="SIGTERM", victim="learner"))
        self._start()
        sign = self._sign_of(fault)
        find = self._learners if fault.victim == "learner" else self._workers
        # The trials before a run step the environment too, while there is no worker yet.
        if not self._await(lambda: sign() and find()):
            return False
        with contextlib.suppress(psutil.NoSuchProcess):
            if victims := find():
                self._signal(victims[int(fault.luck * 1000) % len(victims)], fault)
                return True
        return False

    def finish(self):
        self._start()
        self._await_end(0)

    def _signal(self, victim, fault):
        number = signal.Signals[fault.signal]
        victim.send_signal(number)
        if number != signal.SIGSTOP:
            if fault.victim == "learner":
                self._await_learner(victim, number)
        elif fault.victim == "learner" or fault.luck < 0.5:  # other workers stay frozen for good
            time.sleep(10 * fault.luck**4)  # now and then beyond the workers' time-out
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.resume()

    def _sign_of(self, fault):
        if fault.moment == "start-up":
            self._await(self._workers if fault.victim == "worker" else self._learners)
            time.sleep(4 * fault.luck)
            return lambda: True
        time.sleep(0.3 * fault.luck)
        since = time.time_ns()

        def renewed(*paths):
            with contextlib.suppress(FileNotFoundError):
                return any(path.stat().st_mtime_ns > since for path in paths)

        if fault.moment == "mid-save":
            return lambda: renewed(*self.run.checkpoints.glob(".*.partial/*"))
        if fault.moment == "collection" and self.offline:
            return lambda: renewed(self.run.metrics_file)
        return lambda: renewed(Path(f"{fault.moment}.beacon"))

    def _learners(self):
        return [self.command]

    def _workers(self):
        return self._processes("worker_process")

    def _processes(self, role):
        words = {f"rlhydra.launchers.roles.{role}", str(self.run.path)}
        found = psutil.process_iter(["cmdline"])
        return [process for process in found if words <= set(process.info["cmdline"] or ())]

    def _await_learner(self, learner, number):
        self._await_end(-number, 128 + number, 0)

    def _start(self):
        if self.command is None:
            command = [sys.executable, "-m", "rlhydra.train", *self.arguments]
            self.command = psutil.Popen(command, stdout=subprocess.DEVNULL)

    def _await(self, sign):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.command.poll() is None:
            if sign():
                return True
            assert time.monotonic() < deadline, f"{self.run.path} hangs"
            time.sleep(0.002)
        return False

    def _await_end(self, *exit_codes):
        self._await(lambda: False)
        assert self.command.returncode in exit_codes, self.run.manifest()
        self.command = None
        wait_until(lambda: not strays(), seconds=10)


class SiegeOnSlurm(Siege):
    """The learner is on one node and its workers on the other. Its job starts it again."""

    placement = (
        *("compute=slurm_distributed", "compute.wait=true", "compute.retries=99"),
        *("compute.sbatch.nodelist=n1", "compute.worker_job.sbatch.nodelist=n2"),
    )

    def _learners(self):
        return self._processes("background")

    def _await_learner(self, learner, number):
        self._await(lambda: not learner.is_running())


@contextlib.contextmanager
def cluster_on_the_path():
    with running_cluster(()) as cluster:
        folder, path = cluster.folder, os.environ["PATH"]
        with mock.patch.dict(
            os.environ, SLURM_CONF=f"{folder}/slurm.conf", PATH=f"{folder}/bin:{path}"
        ):
            yield


def besiege(name, faults, units):
    """Spends all of the faults, on as many runs as that takes; returns the right result too."""
    agent, *own = WORK[name]
    budget = (
        f"train.updates={900 * units}" if agent in OFFLINE else f"train.env_steps={600 * units}"
    )
    source = [f"init.run={unbroken(*COMMON).path}"] if name == "warm_start" else []
    settings = (*fitted(agent), *COMMON, *own, budget, *source)
    expected, left = result(unbroken(*settings)), deque(faults)
    runs = []
    while left:
        assert len(runs) < len(faults) + 3, f"the moment for {left[0]} never comes"
        siege = (SiegeOnSlurm if name == "two_nodes" else Siege)(settings, f"{name}-{len(runs)}")
        runs.append(siege.run)
        try:
            while left and siege.strike(left[0]):
                print(name, *left.popleft()[:3], flush=True)
                if siege.run.exists() and siege.run.manifest().status == "finished":
                    break
            siege.finish()
        finally:
            if siege.command:
                siege.command.kill()
    return expected, runs


def break_migrations(rng):
    for stored in ("format1/sac_n_step", "c98741b/prioritized_pixels"):
        faults = list(zip(["kill"] * 10 + ["full disk"] * 2, rng.random(12), strict=True))
        unbroken_result, *others = results_after(stored, faults)
        assert others == [unbroken_result] * len(faults), f"{stored} differs after one of {faults}"
        print(f"{stored} ends as it should after 10 kills and 2 full disks")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    every = [*WORK, "migration"]
    parser.add_argument("--work", nargs="+", choices=every, default=every)
    options = parser.parse_args()
    os.chdir(tempfile.mkdtemp(prefix="rlhydra-faults-"))
    os.environ["PYTHONPATH"] = str(REPOSITORY / "tests")
    print(f"The runs are in {Path.cwd()}")
    rng, runs, struck = np.random.default_rng(options.seed), 0, Counter()
    if "migration" in options.work:
        break_migrations(rng)
    works = [name for name in options.work if name != "migration"]
    shares = np.array_split(range(options.faults), max(1, len(works)))
    for name, share in zip(works, shares, strict=False):
        if faults := draw_faults(rng, len(share)):
            with cluster_on_the_path() if name == "two_nodes" else contextlib.nullcontext():
                expected, besieged = besiege(name, faults, units=8)
            for run in besieged:
                assert result(run) == expected, f"{run.path} differs from an unbroken run"
            runs += len(besieged)
            struck.update(part for fault in faults for part in fault[:3])
    print(f"{options.faults} faults left all {runs} runs unchanged: {dict(sorted(struck.items()))}")


if __name__ == "__main__":
    main()
