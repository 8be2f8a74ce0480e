"""The real training command in this process, over a fake scheduler, SLURM and clock."""

import contextlib
import faulthandler
import io
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from unittest import mock

import pytest
from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from support import with_variables

from rlhydra import train
from rlhydra.config.schema import Config
from rlhydra.engine.inputs import InputChecks
from rlhydra.errors import SlurmError
from rlhydra.launchers import dispatch
from rlhydra.launchers.roles.learner_process import run_here
from rlhydra.launchers.slurm import job
from rlhydra.system import slurm

NO_CODE = "checkpoint.code=false"


class Killed(BaseException):
    """Ends a command as a kill would: nothing records what became of its runs."""


class Clock:
    """Stands in for the module `time`. Only sleeping moves it."""

    def __init__(self, meanwhile=lambda: None):
        self.now, self._meanwhile = 1000.0, meanwhile

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        assert self.now < 1e4, "it waits for ever"
        self._meanwhile()


class FakeScheduler:
    """Once a second, it calls `advance` for each of its runs, which says whether that has ended."""

    def __init__(self, advance, clock):
        self._advance, self._clock = advance, clock
        self._runs, self._due = [], clock.now

    @property
    def held(self):
        return {str(run.path) for run in self._runs}

    def check(self, settings):
        pass

    def expect_return(self):
        pass

    def submit(self, runs):
        self._runs += [run for run, _ in runs]

    def poll(self):
        if self._clock.now < self._due:
            return []
        self._due = self._clock.now + 1
        ended = [run for run in self._runs if self._advance(run)]
        self._runs = [run for run in self._runs if run not in ended]
        return ended

    def close(self):
        self._runs = []


@dataclass
class FakeJob:
    options: dict  # of sbatch
    arguments: list  # of the job's module
    state: str = "PENDING"


class FakeSlurm:
    """Answers every call to SLURM. Its jobs run in this process, and only when told to."""

    def __init__(self, monkeypatch):
        self.jobs, self._numbers = {}, itertools.count(1)
        self.most_jobs, self.largest_array, self.silent = 1000, 1000, False
        monkeypatch.setattr(slurm, "_call_once", self._answer)
        monkeypatch.setattr(dispatch, "time", Clock(self.drain))

    def live(self):
        return [name for name, one in self.jobs.items() if one.state in ("PENDING", "RUNNING")]

    def drain(self, fault=lambda run: None):
        while live := self.live():
            self.run(live[0], fault)

    def run(self, job_id, fault=lambda run: None):
        queued, (number, _, task) = self.jobs[job_id], job_id.partition("_")
        variables = {"SLURM_JOB_ID": number, "SLURM_JOB_NAME": queued.options["job-name"]}
        variables |= {"SLURM_ARRAY_JOB_ID": number, "SLURM_ARRAY_TASK_ID": task} if task else {}
        queued.state = "RUNNING"
        with (
            with_variables(variables),
            mock.patch.object(sys, "argv", ["job", *queued.arguments]),
            mock.patch.object(Config, "has_worker_processes", False),
            _faked_in(job, _training(fault)),
            pytest.raises(SystemExit) as leaving,
        ):
            job.main()
        queued.state = "FAILED" if leaving.value.code else "COMPLETED"

    def _answer(self, command, stdin, variables):
        if self.silent:
            raise slurm.SlurmSilentError("SLURM does not answer")
        match command:
            case ["sbatch", *words]:
                return self._submit(dict(word[2:].partition("=")[::2] for word in words), stdin)
            case ["squeue", *_]:
                return "\n".join(
                    f"{name}|{name}|{one.state}|N/A|None|{one.options['job-name']}"
                    for name, one in self.jobs.items()
                )
            case ["scancel", *words]:
                for name in set(words) & set(self.live()):
                    self.jobs[name].state = "CANCELLED"
                return ""
            case ["scontrol", "show", "config"]:
                return f"MaxArraySize = {self.largest_array}"
        raise NotImplementedError(command)

    def _submit(self, options, script):
        array = re.match(r"0-(\d+)", options.get("array", ""))
        tasks = [f"_{index}" for index in range(int(array[1]) + 1)] if array else [""]
        if len(self.live()) + len(tasks) > self.most_jobs:
            raise SlurmError("SLURM refused: AssocMaxSubmitJobLimit")
        if "test-only" in options:
            return ""
        arguments = shlex.split(re.search(rf"{job.__name__} (.*); }}", script)[1])
        number = next(self._numbers)
        self.jobs |= {f"{number}{task}": FakeJob(options, arguments) for task in tasks}
        return str(number)


def here(*arguments, **variables):
    """As `support.command`, in this process."""
    streams, code = (io.StringIO(), io.StringIO()), 0
    with (
        with_variables(variables),
        mock.patch.object(sys, "argv", ["rlhydra.train", *map(str, arguments)]),
        mock.patch.object(sys, "path", [os.getcwd(), *sys.path]),  # noqa: PTH109
        mock.patch.object(HydraConfig.instance(), "cfg", None),
        mock.patch.object(Callbacks, "__init__", Callbacks.__init__),  # the command patches it
        mock.patch.object(faulthandler, "enable"),
        contextlib.redirect_stdout(streams[0]),
        contextlib.redirect_stderr(streams[1]),
    ):
        try:
            train.main()
        except SystemExit as leaving:
            code = leaving.code or 0
    return subprocess.CompletedProcess(arguments, code, *(text.getvalue() for text in streams))


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def trained(*arguments, fault=lambda run: None):
    """A sweep whose runs train in this process, each under the FAULT that `fault` gives for it."""
    with _faked_in(dispatch, _training(fault)):
        return here(*arguments)


def scripted(play, *arguments):
    """A sweep that trains nothing. `play` gives a config's score or row, several, or its error."""
    to_come = {}

    def advance(run):
        with run.lock.held(), run.changing() as manifest:
            if run.path not in to_come:
                if isinstance(outcome := play(run.config()), str):
                    manifest.fail(outcome)
                    return True
                to_come[run.path] = list(outcome) if isinstance(outcome, list) else [outcome]
                run.metrics_file.write_text("")
            if run.cancellation():
                manifest.interrupt()
                return True
            with run.metrics_file.open("a") as file:
                score = to_come[run.path].pop(0)
                row = score if isinstance(score, dict) else {"eval/return": score}
                print(json.dumps(row), file=file)
            if not to_come[run.path]:
                manifest.status, manifest.progress = "finished", manifest.budget
            return manifest.finished

    # No environment is made.
    with mock.patch.object(InputChecks, "check"), _faked_in(dispatch, advance):
        return here(*arguments, NO_CODE)


def _training(fault):
    def advance(run):
        variables = {"FAULT": text} if (text := fault(run)) else {}
        # A learner records its own failure.
        with with_variables(variables), contextlib.suppress(Exception):
            run_here(run.config(), queued=True)
        return True

    return advance


def _faked_in(module, advance):
    clock = Clock()
    return mock.patch.multiple(
        module, time=clock, LocalQueue=lambda **_: FakeScheduler(advance, clock)
    )
