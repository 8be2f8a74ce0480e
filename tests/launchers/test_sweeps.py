"""Sweeps and their commands on this machine."""

import os
import re
from pathlib import Path
from unittest import mock

import psutil
import pytest
from fakes import NO_CODE, here, succeeded, trained
from forked import forked, forked_succeeds
from hypothesis import given
from hypothesis import strategies as st
from support import (
    NUMPY,
    configure,
    in_background,
    modification_times,
    result,
    states,
    status,
    strays,
    tiny,
    tiny_sweep,
    unbroken,
    wait_until,
)
from warm_start import exit_code

from rlhydra.launchers.dispatch import dispatching, report
from rlhydra.launchers.local import run_queue
from rlhydra.launchers.preflight import Preflight
from rlhydra.launchers.signals import StopRequest
from rlhydra.launchers.status import Status
from rlhydra.launchers.sweeps.naming import directory_name
from rlhydra.runs.directory import RunDirectory

QUICK = (*NUMPY, NO_CODE)


def test_failures_stop_no_other_run_and_a_rerun_does_only_what_is_unfinished():
    def fault(run):
        return not run.path.name.endswith("seed=0") and "205:raise"

    done = trained(*tiny_sweep(*QUICK, "seed=0,1,2"), fault=fault)
    assert done.returncode == 1
    assert "2 failed, 1 finished" in done.stdout
    first, *failed = status("sweep")
    assert first["name"] == "agent=td3,env=gym,seed=0"
    assert [bool(re.search(r"(?s)Traceback.*simulator broke", run["error"])) for run in failed] == [
        True
    ] * 2
    assert result(RunDirectory(first["path"])) == result(unbroken(*NUMPY))

    before = modification_times(first["path"])
    # Another axis gives new runs longer names, and the old ones keep theirs.
    assert "Started 2 of 3" in succeeded(
        trained(*tiny_sweep(*QUICK, "seed=0,1,3", "agent.tau=choice(0.005)"))
    )
    assert {run["name"]: run["status"] for run in status("sweep")} == {
        "agent=td3,env=gym,seed=0": "finished",
        "agent=td3,env=gym,seed=1": "finished",
        "agent=td3,env=gym,seed=2": "failed",
        "agent=td3,agent.tau=0.005,env=gym,seed=3": "finished",
    }
    assert modification_times(first["path"]) == before

    changed = here(*tiny_sweep(*QUICK, "seed=0,1", "agent.gamma=0.5"))
    assert changed.returncode == 2 and "agent.gamma: 0.99 -> 0.5" in changed.stderr


def test_runs_get_cores_of_their_own_save_when_cancelled_and_resume_from_anywhere(monkeypatch):
    cores = min(2, len(os.sched_getaffinity(0)))
    os.sched_setaffinity(0, sorted(allowed := os.sched_getaffinity(0))[:cores])
    arguments = tiny_sweep(*NUMPY, "seed=range(3)", "compute=local", "checkpoint.every_seconds=1e6")
    with in_background(*arguments, FAULT="205:hang") as sweep:
        os.sched_setaffinity(0, allowed)
        manifests = [RunDirectory(f"sweep/agent=td3,env=gym,seed={seed}") for seed in range(cores)]
        wait_until(
            lambda: all(run.exists() and run.manifest().env_steps == 400 for run in manifests)
        )
        assert states("sweep") == ["running"] * cores + ["pending"] * (3 - cores)
        learners = [psutil.Process(run.lock.holder().pid) for run in manifests]
        assert (
            sorted(core for p in learners for core in p.cpu_affinity()) == sorted(allowed)[:cores]
        )
        refused = forked("resume", "sweep", module="rlhydra")
        assert refused.returncode == 1 and "in use" in refused.stderr

        forked_succeeds("cancel", "sweep", module="rlhydra")
        assert sweep.wait(10) != 0
    assert strays() == []
    assert states("sweep") == ["interrupted"] * 3
    first = manifests[0]
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    forked_succeeds("resume", first.path, module="rlhydra")
    assert "Resuming at step 400" in first.console_log.read_text()
    assert result(first) == result(unbroken(*NUMPY))
    assert states("../sweep") == ["finished", "interrupted", "interrupted"]


def test_a_killed_run_is_shown_as_dead_and_a_crash_in_a_sweep_as_failed():
    exit_code(*tiny(*QUICK), FAULT="205:self-SIGKILL")
    assert RunDirectory("run").manifest().status == "running"
    assert re.search(r"run +dead +400/600 +-\d", forked_succeeds("status", "run", module="rlhydra"))

    assert exit_code(*tiny_sweep(*QUICK), FAULT="5:self-SIGSEGV") == 1
    [run] = status("sweep")
    assert run["status"] == "failed" and "killed by SIGSEGV" in run["error"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (tiny_sweep("agent.gamma=0.9,1.1"), "agent.gamma=1.1"),
        (tiny_sweep("agent.gama=0.9,0.8"), "did you mean agent.gamma?"),
        (tiny_sweep("env.id=Pendulum-v1,Pendulm-v1"), "env.id=Pendulm-v1"),
        (tiny_sweep("agent.tau=1e-3,0.001"), "more than once"),
        (tiny_sweep("agent.tau=interval(0,1)"), "needs hydra/sweeper=tune"),
        (tiny_sweep("run_dir=here"), "set hydra.sweep.dir"),
        (tiny_sweep("hydra/sweeper=tune", "agent.tau=interval(0.1,2)"), "agent.tau=2.0"),
        (tiny_sweep("hydra/sweeper=tune", "seed=0,1"), "chooses seeds itself"),
        (tiny("hydra/launcher=submitit_slurm"), "unless you add -m"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_bad_run_stops_a_sweep_before_anything_is_written(arguments, message):
    done = here(*arguments)
    assert done.returncode == 2 and message in done.stderr
    assert list(Path().iterdir()) == []


def test_globs_ranges_and_sweeps_in_an_experiment_file_are_expanded():
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/paper.yaml").write_text(
        "# @package _global_\n"
        "defaults: [override /compute: slurm]\n"
        "hydra: {sweeper: {params: {seed: range(5)}}}\n"
    )
    overrides = ["experiment=paper", "env=glob(h*,exclude=*velocity)", "compute.dry_run=true"]
    assert "--array=0-14%64" in succeeded(here("--config-dir", "mine", "-m", *overrides))


@given(
    st.lists(
        st.dictionaries(st.text(min_size=1), st.text(max_size=300), min_size=1),
        unique_by=lambda d: tuple(sorted(d.items())),
    )
)
def test_any_values_give_distinct_names_that_are_safe_in_a_path(sweep):
    names = [directory_name(values) for values in sweep]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[\w.+=,-]{2,200}", name, re.ASCII) for name in names)


@pytest.mark.parametrize(("state", "exit_code"), [("failed", 1), ("finished", 0), ("pending", 0)])
def test_a_failure_counts_while_its_job_is_still_in_the_queue(state, exit_code):
    fields = dict.fromkeys(Status.__struct_fields__)
    fields |= {"name": "run", "status": state, "alive": True, "progress": 0, "budget": 1}
    assert report([Status(**fields)]) == exit_code


def queue_starts(monkeypatch, *overrides):
    """The cores and variables of those of four runs that a queue on four cores starts at once."""
    started = []

    def start(run, cores, search_path, variables, servers, sign):
        started.append((cores, variables))
        return mock.Mock(**{"process.poll.return_value": None})

    monkeypatch.setattr(run_queue, "start_learner", start)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(run_queue, "usable_cores", lambda: 4)
    configs = [configure(*overrides, "checkpoint.code=false", f"run_dir=s/{n}") for n in range(4)]
    (preflight := Preflight()).check(configs)
    with dispatching(Path("s").absolute(), StopRequest(), preflight) as dispatcher:
        dispatcher.prepare(configs)
    queue = run_queue.LocalQueue()
    queue.submit([(RunDirectory(config.run_dir), config.compute) for config in configs])
    queue.poll()
    return started


def test_runs_that_together_exceed_the_memory_start_fewer_at_once(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "10000")
    large = ["env.id=toy_envs:Pixels-v0", "buffer.capacity=5e5", "train.env_steps=5e5"]  # 3.6 GB
    assert [cores for cores, _ in queue_starts(monkeypatch, *large)] == [2, 2]


def test_runs_are_spread_over_the_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    assert [v["CUDA_VISIBLE_DEVICES"] for _, v in queue_starts(monkeypatch)] == list("2525")
