"""One writer, on file systems whose flock holds on one node only."""

import fcntl
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import NUMPY, cli, isolated, result, states, tiny, train, unbroken, wait_until

from rlhydra.errors import RunDirectoryError
from rlhydra.runs.directory import RunDirectory
from rlhydra.system import locks, slurm
from rlhydra.system.locks import Lock

# Its own host name and process ids, and a lock file that no other node sees.
ANOTHER_NODE = 'touch private; mount --bind private "$0"; hostname node7; "$@"; exit $?'


def on_another_node(lock_file, *words, **variables):
    Path(lock_file).parent.mkdir(exist_ok=True)
    Path(lock_file).touch()
    own = ["--mount-proc", "--uts", "--pid", "--fork", "--kill-child"]
    line = [*isolated("--mount"), *own, "sh", "-c", ANOTHER_NODE, lock_file, sys.executable]
    return subprocess.Popen([*line, *words], env=os.environ | variables)


def age_claim(folder, seconds):
    [claim] = Path(folder).glob(".lock.*")
    os.utime(claim, (time.time() - seconds,) * 2)


def far_claim(job=None, age=0):
    with Lock(Path("run/.lock")).held():
        holder = json.loads(Path("run/.lock.1").read_text())
    claim = Path("run/.lock.1.free").rename("run/.lock.1")
    claim.write_text(json.dumps(holder | {"machine": "far", "host": "node7", "job": job}))
    age_claim("run", age)
    return Lock(Path("run/.lock"))


def test_a_run_on_another_node_is_alive_refuses_a_second_writer_and_can_be_cancelled():
    run, arguments = (
        RunDirectory("run"),
        tiny(*NUMPY, "env.kwargs.sleep=0.001", "train.env_steps=1e6"),
    )
    with on_another_node("run/.lock", "-m", "rlhydra.train", *arguments) as node:
        try:
            wait_until(lambda: run.exists() and run.manifest().starts)
            with run.lock.path.open() as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # so flock knows nothing
            assert states("run") == ["running"]
            with pytest.raises(RunDirectoryError, match=r"in use by another process: \d+ on node7"):
                train(base=arguments)
            assert cli("cancel", "run") == 0
            assert node.wait(60) == 128 + signal.SIGTERM
        finally:
            node.kill()
    assert states("run") == ["interrupted"]


def test_a_learner_that_was_taken_for_dead_writes_nothing_when_it_wakes():
    run = RunDirectory("run")
    with on_another_node(
        "run/.lock", "-m", "rlhydra.train", *tiny(*NUMPY), FAULT="205:self-SIGSTOP-once"
    ) as node:
        try:
            [learner] = wait_until(
                lambda: [
                    p
                    for p in psutil.Process(node.pid).children(recursive=True)
                    if p.status() == "stopped"
                ]
            )
            age_claim("run", 100)
            assert states("run") == ["dead"]
            train(*NUMPY)
            before = {path: path.read_bytes() for path in (run.manifest_file, run.metrics_file)}
            learner.resume()
            assert node.wait(60) == 1
        finally:
            node.kill()
    assert {path: path.read_bytes() for path in before} == before
    assert result(run) == result(unbroken(*NUMPY))


def _count_up(times):
    fcntl.flock = lambda *_: None
    for _ in range(times):
        with Lock(Path(".lock")).held(patience=60):
            count = int(Path("count").read_text())
            time.sleep(0.001)
            Path("count").write_text(str(count + 1))


def test_without_flock_rivals_still_take_turns():
    Path("count").write_text("0")
    context = multiprocessing.get_context("fork")
    rivals = [context.Process(target=_count_up, args=(25,)) for _ in range(6)]
    for rival in rivals:
        rival.start()
    for rival in rivals:
        rival.join()
    assert Path("count").read_text() == "150"
    assert len(list(Path().glob(".lock.*"))) == 1


def test_a_killed_holder_on_this_machine_lets_go_at_once_and_a_copy_is_never_held():
    script = "from rlhydra.system.locks import *\nwith Lock(Path('run/.lock')).held(): input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as holder:
        lock = Lock(Path("run/.lock"))
        wait_until(lambda: (found := lock.holder()) and found.pid == holder.pid)
        assert not Lock(Path(shutil.copytree("run", "copy"), ".lock")).is_held()
        holder.kill()
    assert not lock.is_held()


def test_a_holder_that_has_fallen_silent_is_waited_out(monkeypatch):
    lock = far_claim(age=locks.SILENT_SECONDS - 1)
    assert lock.is_held()
    with lock.held(patience=0):
        assert lock.holder().pid == os.getpid()


@pytest.mark.parametrize(
    ("answer", "held"),
    [
        ("7|7|RUNNING|1000|None|mine", True),
        ("7|7|SUSPENDED|1000|None|mine", True),
        (f"7|7|RUNNING|{2**40}|None|mine", False),  # requeued since
        ("7|7|PENDING|N/A|BeginTime|mine", False),
        ("7|7|FAILED|1000|NonZeroExitCode|mine", False),
        ("8|8|RUNNING|1000|None|another", False),
        (slurm.SlurmSilentError(), True),
        (slurm.SlurmMissingError(), False),
    ],
)
def test_slurm_has_the_last_word_on_a_silent_holder(answer, held, monkeypatch):
    def call(*_, **__):
        if isinstance(answer, Exception):
            raise answer
        return answer

    monkeypatch.setattr(slurm, "call", call)
    assert far_claim(job="7", age=100).is_held() == held
