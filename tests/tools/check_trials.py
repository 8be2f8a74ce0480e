"""Makes the trials of `rlhydra check` cheap: their processes are forked, and some are left out."""

import functools
import multiprocessing
import os
import runpy
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import warm_start

from rlhydra.envs import probe
from rlhydra.launchers import children
from rlhydra.policies.saving import PolicyWriter
from rlhydra.tools.checking import trials

REPEAT, KILL, WORKER, EXPORT = "repeat", "repeat with a kill", "worker", "export"


def make_only(monkeypatch, *wanted, saves=False):
    """Beside the reference. It stands in for the other trials, so that their checks pass."""
    warm_start.exit_code("--version")  # starts the fork server, outside of the test's folder
    run, lock = trials.Trials.run, threading.Lock()
    reference = functools.cache(lambda self: run(self, "reference"))

    def run_if_wanted(self, name, kill=False, with_worker=False):
        if (kill and {REPEAT, KILL} & set(wanted)) or (with_worker and WORKER in wanted):
            return run(self, name, kill and KILL in wanted, with_worker)
        with lock:
            trial = reference(self)
        return replace(trial, resumed_at=1 if kill and not trial.error else None)

    monkeypatch.setattr(trials.Trials, "run", run_if_wanted)
    if EXPORT not in wanted:
        monkeypatch.setattr(trials.Trials, "export", lambda self, trial: None)
    for module in (children, trials):
        monkeypatch.setattr(
            module, "Child", functools.partial(Forked, saves=saves or EXPORT in wanted)
        )


class Forked:
    """In the place of a `Child`, and of its `process`."""

    def __init__(self, module, arguments, log, *_, saves):
        self.process, folder = self, os.getcwd()  # noqa: PTH109
        search_path = [str(Path(entry).absolute()) for entry in sys.path]
        self._process = multiprocessing.get_context("forkserver").Process(
            target=_run_module,
            args=(module, arguments, log, dict(os.environ), folder, search_path, saves),
        )
        self._process.start()

    def wait(self, seconds):
        self._process.join(seconds)
        return self._process.exitcode

    def kill(self):
        self._process.kill()


def _run_module(module, arguments, log, variables, folder, search_path, saves):
    sys.path[:] = search_path
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    np.random.seed()  # as in a new process
    with log.open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    if not (saves and log.parts[-3] == "reference"):  # which alone is ever exported
        PolicyWriter.write = lambda self, path, *_: path.mkdir(parents=True, exist_ok=True)
    probe._in_play = lambda *_, **__: ()  # the check itself has tried the environment
    sys.argv = [module, *arguments]
    sys.modules.pop(module, None)  # or runpy warns
    runpy.run_module(module, run_name="__main__", alter_sys=True)
