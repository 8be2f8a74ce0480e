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

import conftest  # noqa: F401 - starts TensorFlow as a run does, before `support` imports it
import numpy as np
import psutil
from support import OFFLINE, REPOSITORY, fitted, result, strays, tiny, unbroken, wait_until

from rlhydra.runs.directory import RunDirectory

COMMON = ("env.id=toy_envs:Beacon-v0", "env.eval_kwargs.evaluation=true", "logging.progress=false")
WORK = {  # an agent and its overrides
    "sac": ("sac", "buffer.n_step=3"),
    "ppo": ("ppo", "compute.workers=2"),
    "td3_bc": ("td3_bc",),
    "hindsight": ("sac", "buffer=her", "env.id=toy_envs:GoalBeacon-v0"),
    "priorities": ("td3", "buffer=prioritized", "buffer.capacity=1000"),
    "pages": ("sac", "env.id=toy_envs:WideBeacon-v0", "buffer.capacity=2000"),  # saved by parts
    "xla": ("sac", "train.compiler=xla"),
    "callback": ("sac", "callbacks.nudge._target_=own_code.Nudge"),
    "warm_start": ("sac", "init.replay=true"),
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

    def __init__(self, settings, name):
        self.run = RunDirectory(name)
        self.offline = any(text.startswith("dataset.") for text in settings)
        placement = ["compute=local", "checkpoint.every_seconds=0.2", "compute.worker_timeout=8"]
        self.arguments = tiny(
            *settings, *placement, "compute.worker_restarts=99", f"run_dir={name}"
        )
        self.learner = None

    def strike(self, fault):
        """Returns whether it did; it cannot once the run has finished."""
        if fault.moment == "start-up" and self.learner:
            self.learner.terminate()  # uncounted: it only makes room for another start
            self._await_end(-signal.SIGTERM, 128 + signal.SIGTERM, 0)
        self._start()
        if not self._await(self._sign_of(fault)):
            return False
        with contextlib.suppress(psutil.NoSuchProcess):
            victims = [self.learner] if fault.victim == "learner" else self._workers()
            if victims:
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
            if victim is self.learner:
                self._await_end(-number, 128 + number, 0)
        elif victim is self.learner or fault.luck < 0.5:  # other workers stay frozen for good
            time.sleep(10 * fault.luck**4)  # now and then beyond the workers' time-out
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.resume()

    def _sign_of(self, fault):
        if fault.moment == "start-up":
            if fault.victim == "worker":
                self._await(self._workers)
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

    def _workers(self):
        found = []
        for child in self.learner.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                found += (
                    [child] if "rlhydra.launchers.roles.worker_process" in child.cmdline() else []
                )
        return found

    def _start(self):
        if self.learner is None:
            command = [sys.executable, "-m", "rlhydra.train", *self.arguments]
            self.learner = psutil.Popen(command, stdout=subprocess.DEVNULL)

    def _await(self, sign):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.learner.poll() is None:
            if sign():
                return True
            assert time.monotonic() < deadline, f"{self.run.path} hangs"
            time.sleep(0.002)
        return False

    def _await_end(self, *exit_codes):
        self._await(lambda: False)
        assert self.learner.returncode in exit_codes, self.run.manifest()
        self.learner = None
        wait_until(lambda: not strays(), seconds=10)


def besiege(name, faults, units):
    """Spends all of the faults, on as many runs as that takes; returns the right result too."""
    agent, *own = WORK[name]
    budget = (
        f"train.updates={900 * units}" if agent in OFFLINE else f"train.env_steps={600 * units}"
    )
    source = [f"init.run={unbroken().path}"] if name == "warm_start" else []
    settings = (*fitted(agent), *COMMON, *own, budget, *source)
    expected, left = result(unbroken(*settings)), deque(faults)
    runs = []
    while left:
        assert len(runs) < len(faults) + 3, f"the moment for {left[0]} never comes"
        siege = Siege(settings, f"{name}-{len(runs)}")
        runs.append(siege.run)
        try:
            while left and siege.strike(left[0]):
                print(name, *left.popleft()[:3], flush=True)
                if siege.run.exists() and siege.run.manifest().status == "finished":
                    break
            siege.finish()
        finally:
            if siege.learner:
                siege.learner.kill()
    return expected, runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    options = parser.parse_args()
    os.chdir(tempfile.mkdtemp(prefix="rlhydra-faults-"))
    os.environ["PYTHONPATH"] = str(REPOSITORY / "tests")
    print(f"The runs are in {Path.cwd()}")
    rng, runs, struck = np.random.default_rng(options.seed), 0, Counter()
    shares = np.array_split(range(options.faults), len(options.work))
    for name, share in zip(options.work, shares, strict=True):
        if faults := draw_faults(rng, len(share)):
            expected, besieged = besiege(name, faults, units=8)
            for run in besieged:
                assert result(run) == expected, f"{run.path} differs from an unbroken run"
            runs += len(besieged)
            struck.update(part for fault in faults for part in fault[:3])
    print(f"{options.faults} faults left all {runs} runs unchanged: {dict(sorted(struck.items()))}")


if __name__ == "__main__":
    main()
