"""Which job gets which runs and workers, on a fake SLURM. test_sites.py has the real one."""

import re
from contextlib import closing
from pathlib import Path

import pytest
from fakes import Clock, FakeSlurm, here, succeeded
from slurm_cluster import sweep_on_slurm
from support import configure, states
from test_population import TWO_GENERATIONS, outcome, unbroken_population

from rlhydra.launchers.slurm import pool
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import runs_in

SHORT = "train.env_steps=120"


@pytest.fixture
def site(monkeypatch):
    return FakeSlurm(monkeypatch)


def test_a_second_array_that_is_refused_is_submitted_by_the_first(site):
    site.most_jobs = 2
    succeeded(here(*sweep_on_slurm(SHORT, "compute.cpus=1,2", "seed=0,1")))
    assert [job.options["cpus-per-task"] for job in site.jobs.values()] == ["1", "1"]
    site.drain()
    assert states("sweep") == ["finished"] * 4
    for run in runs_in(Path("sweep")):
        assert site.jobs[run.job().id].options["cpus-per-task"] == str(run.compute().cpus)


def test_runs_fill_their_jobs_and_only_the_job_of_a_failed_run_fails(site):
    succeeded(here(*sweep_on_slurm(SHORT, "seed=range(4)", "compute.runs_per_job=2")))
    runs = runs_in(Path("sweep"))
    assert [run.job().id for run in runs] == ["1_0", "1_0", "1_1", "1_1"]
    site.drain(fault=lambda run: run.path == runs[0].path and "55:raise")
    assert states("sweep") == ["failed", *["finished"] * 3]
    assert re.search(r"(?s)Traceback.*the simulator broke", runs[0].manifest().error)
    assert [job.state for job in site.jobs.values()] == ["FAILED", "COMPLETED"]


def test_a_population_ends_as_it_does_locally(site):
    expected = outcome(unbroken_population())
    succeeded(here(*TWO_GENERATIONS, "compute=slurm"))
    assert outcome("sweep") == expected
    assert [run.job().id for run in runs_in(Path("sweep"))] == ["2_0", "2_1"]


def test_workers_are_submitted_in_arrays_that_fit_and_only_their_crashes_count(site, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "99")
    monkeypatch.setenv("SLURM_JOB_NAME", "learner")
    monkeypatch.setattr(pool, "time", clock := Clock())
    site.largest_array, run = 2, RunDirectory("run")
    workers = ["compute.workers=3", "train.num_envs=3", "compute.learner_timeout=1000"]
    config = configure("compute=slurm_distributed", "compute.address=lo", *workers)
    with run.lock.held():
        run.prepare(config)

    def conditions():
        clock.sleep(30)
        return [jobs.condition(index) for index in range(3)]

    with closing(jobs := pool.SlurmPool(config.compute, run)):
        first_indices = {name: job.arguments[-1] for name, job in site.jobs.items()}
        assert first_indices == {"1_0": "0", "1_1": "0", "2": "2"}
        for job, state in zip(
            site.jobs.values(), ["CANCELLED", "PREEMPTED", "FAILED"], strict=True
        ):
            job.state = state
        assert [(bool(c.ended), c.grace_seconds) for c in conditions()] == [
            *[(True, config.compute.meet_timeout)] * 2,
            (True, 0),
        ]
        for index in range(3):
            jobs.restart(index)
        site.silent = True
        assert not any(condition.ended for condition in conditions()) and not site.live()
        site.silent = False
        conditions()
        assert site.live() == ["3_0", "3_1", "4"]
    assert not site.live()
