"""Runs with real worker processes, real sockets and real signals."""

import os
import pty
import signal
import subprocess
import sys

import pytest
from forked import forked
from support import NUMPY, command, result, strays, tiny, train, unbroken, wait_until
from warm_start import exit_code

from rlhydra.errors import WorkerError
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.machine import usable_cores

LOCAL = [*NUMPY, "compute=local", "env.eval_kwargs.evaluation=true"]


def test_a_worker_process_gives_the_result_of_one_process_and_prints_no_noise():
    unreachable_proxy = "http://127.0.0.1:9"
    done = command(*tiny("compute=local", "compute.cores=1"), http_proxy=unreachable_proxy)
    assert (done.returncode, done.stderr) == (0, "")
    first, *progress, finished, score, directory = done.stdout.splitlines()
    assert first.startswith("Training sac") and finished.startswith("Finished at 600 steps")
    assert all("/600 steps" in line and "steps/s" in line for line in progress)
    assert score.startswith("Evaluation return") and directory.endswith(
        str(RunDirectory("run").path)
    )
    assert result(RunDirectory("run")) == result(unbroken())
    assert strays() == []


def test_a_learner_killed_twice_once_while_saving_ends_like_an_unbroken_one():
    arguments = tiny(*LOCAL, "checkpoint.every_seconds=0", "train.steps_per_iteration=100")
    run = RunDirectory("run")
    assert exit_code(*arguments, FAULT="160:parent-SIGKILL") == -signal.SIGKILL
    wait_until(lambda: not strays(), seconds=10)  # the worker's own child too

    doomed = f"{int(Checkpoints(run.checkpoints).folders()[-1].name) + 2:06d}"
    assert exit_code(*arguments, "compute=inprocess", DIE_SAVING=doomed) == -signal.SIGKILL
    assert (run.checkpoints / f".{doomed}.partial").exists()
    wait_until(lambda: not strays(), seconds=10)

    assert result(train(*arguments, "compute=inprocess")) == result(
        unbroken(*NUMPY, "train.steps_per_iteration=100")
    )
    assert len(list(run.checkpoints.iterdir())) == 2


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("205:self-SIGKILL-once", "was killed by SIGKILL"),
        ("5:hang-once@evaluation", "made no step in 4 s"),
    ],
)
def test_a_lost_worker_is_replaced_and_the_result_stays(fault, cause, monkeypatch, capsys):
    expected = result(unbroken(*NUMPY))
    monkeypatch.setenv("FAULT", fault)
    assert result(train(*LOCAL, "compute.worker_timeout=4")) == expected
    assert f"Worker 0 {cause}" in capsys.readouterr().out
    assert strays() == []


def test_a_worker_that_keeps_crashing_fails_the_run_and_is_named(monkeypatch):
    monkeypatch.setenv("FAULT", "5:self-SIGSEGV")
    with pytest.raises(WorkerError, match="waited for worker 0, which was killed by SIGSEGV"):
        train(*LOCAL, "compute.worker_restarts=1")
    assert RunDirectory("run").worker_log(0).read_text().count(" in strike") == 2


def test_an_exception_in_a_worker_process_reaches_the_user():
    done = forked(*tiny(*LOCAL), FAULT="5:raise")
    assert done.returncode == 1
    assert "in strike" in done.stderr and "the simulator broke" in done.stderr
    assert strays() == []


def test_long_episodes_with_a_small_buffer_and_a_slow_learner_make_progress():
    run = train(
        "env.id=toy_envs:Counter-v0",
        "env.kwargs.length=1000",
        "allow=[unreplayable_env]",
        "buffer=reverb",
        "buffer.capacity=20",
        "buffer.n_step=3",
        "train.updates_per_step=4",
    )
    assert run.manifest().updates == 2000


def test_on_a_terminal_there_is_a_bar_a_second_writer_is_refused_and_ctrl_c_saves():
    arguments = tiny(*LOCAL, "train.env_steps=1e7", "env.kwargs.sleep=0.001")
    ours, theirs = pty.openpty()
    learner = subprocess.Popen(
        [sys.executable, "-m", "rlhydra.train", *arguments],
        stdout=theirs,
        start_new_session=True,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
    )
    os.close(theirs)
    try:
        screen = b""
        while b"left" not in screen:
            screen += os.read(ours, 4096)
        assert "━".encode() in screen and b"steps/s" in screen
        second = forked(*arguments)
        assert second.returncode == 1 and "in use by another process" in second.stderr
        os.killpg(learner.pid, signal.SIGINT)
        while b"Interrupted at" not in screen:
            screen += os.read(ours, 4096)
        assert learner.wait(60) == 130
    finally:
        learner.kill()
        os.close(ours)
    assert Checkpoints(RunDirectory("run").checkpoints).newest()
    assert strays() == []


def test_cores_are_the_least_of_affinity_quota_and_allocation(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert usable_cores(tmp_path) == 16
    (tmp_path / "cpu.max").write_text("350000 100000\n")
    assert usable_cores(tmp_path) == 4
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    assert usable_cores(tmp_path) == 3
