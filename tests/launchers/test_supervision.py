"""When the learner looks at its workers, and what it makes of their silence."""

import time
from types import SimpleNamespace

import pytest
from fakes import Clock
from support import configure

from rlhydra.engine.coordinator import Coordinator
from rlhydra.errors import WorkerError
from rlhydra.launchers.supervision import Supervisor, WorkerCondition
from rlhydra.runs.directory import RunDirectory
from rlhydra.workers.messages import Evaluate, Heartbeat, Reply


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "monotonic", (clock := Clock()).monotonic)
    return clock


def watch(clock, condition, heard):
    """Returns a function that lets seconds pass under the supervisor's eye."""
    settings = configure("compute=local", "compute.worker_timeout=10", "compute.worker_restarts=0")
    pool = SimpleNamespace(condition=lambda index: condition)
    supervisor = Supervisor(pool, settings.compute, RunDirectory("run"))

    def wait(seconds):
        for _ in range(seconds):
            clock.now += 1
            supervisor.supervise({0: heard})

    return wait


def test_time_in_which_the_learner_was_suspended_is_not_held_against_a_worker(clock):
    wait = watch(clock, WorkerCondition(running_since=900), heard=1000)
    wait(5)
    clock.now += 3600
    wait(9)
    with pytest.raises(WorkerError, match="made no step in 10 s"):
        wait(3)


def test_a_slow_start_gets_more_time_unless_the_worker_is_frozen(clock):
    watch(clock, WorkerCondition(running_since=1000), heard=0)(100)
    with pytest.raises(WorkerError, match="was stopped by a signal"):
        watch(clock, WorkerCondition(running_since=clock.now, frozen=True), heard=0)(12)


def test_many_workers_heartbeats_do_not_hide_one_that_hangs(clock):
    def receive(timeout):
        clock.now += 0.01
        assert clock.now < 1010, "the learner never looked"
        return Reply(1, 0, Heartbeat(idle=True))

    def supervise(last_heard):
        raise WorkerError(str(list(last_heard)))

    transport = SimpleNamespace(send=lambda worker, order: None, receive=receive)
    crew = Coordinator(transport, SimpleNamespace(stop_requested=False, supervise=supervise), list)
    crew.order({0: Evaluate([0], 0, [])})
    with pytest.raises(WorkerError, match=r"\[0\]"):
        crew.gather()


def test_sixteen_workers_that_slurm_takes_away_are_no_restarts_but_a_crash_is(clock):
    settings = configure("compute=slurm_distributed", "compute.worker_restarts=0").compute
    restarted, condition = [], WorkerCondition(ended="was pre-empted", grace_seconds=60)
    pool = SimpleNamespace(condition=lambda index: condition, restart=restarted.append)
    supervisor = Supervisor(pool, settings, RunDirectory("run"))
    supervisor.supervise(dict.fromkeys(range(16), 990))
    assert restarted == list(range(16))
    condition = WorkerCondition(ended="failed")
    with pytest.raises(WorkerError, match="which failed"):
        supervisor.supervise({0: 990})
