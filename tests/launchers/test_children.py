"""What rlhydra's processes pass on to their children, and signals that come while they start."""

import json
import os
import signal
from contextlib import closing
from pathlib import Path

import pytest
from support import configure, wait_until

from rlhydra.envs.opening import open_instance
from rlhydra.launchers.children import dismiss, start_worker
from rlhydra.launchers.local.run_queue import LocalQueue
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.processes import Child
from rlhydra.system.stop_signals import STOP_SIGNALS

# What a simulator's own Python would import from, and whether it could be stopped.
STARTS_PYTHON = """
import json, pathlib, subprocess, sys
ASK = '''import json, os, signal
print(json.dumps([os.environ.get("PYTHONPATH"), signal.getsignal(signal.SIGTERM),
                  len(signal.pthread_sigmask(signal.SIG_BLOCK, []))]))'''
def start_python():
    pathlib.Path("seen.json").write_bytes(subprocess.check_output([sys.executable, "-c", ASK]))
def make():
    import toy_envs
    start_python()
    return toy_envs.Drift()
if __name__ == "__main__":
    start_python()
"""


@pytest.fixture
def simulator(monkeypatch):
    """A module that only this process's sys.path leads to. Returns what its Python saw."""
    Path("modules").mkdir()
    Path("modules/simulator.py").write_text(STARTS_PYTHON)
    monkeypatch.syspath_prepend(Path("modules").absolute())
    return lambda: json.loads(Path("seen.json").read_text())


@pytest.fixture
def slow_start(monkeypatch):
    """Every new Python makes `starting`, and waits for `go` before it imports anything of ours."""
    Path("slow").mkdir()
    Path("slow/sitecustomize.py").write_text(
        "import os, time\nopen('starting', 'w').close()\n"
        "while not os.path.exists('go'): time.sleep(0.05)\n"
    )
    monkeypatch.setenv("PYTHONPATH", f"{Path('slow').absolute()}:{os.environ['PYTHONPATH']}")
    monkeypatch.syspath_prepend(Path("slow").absolute())


def prepared(*overrides):
    run = RunDirectory("run")
    with run.lock.held():
        run.prepare(configure(*overrides))
    return run


def test_a_python_that_a_child_starts_gets_only_the_users_own_path(simulator):
    child = Child("simulator", [], Path("log"))
    assert child.process.wait(60) == 0, Path("log").read_text()
    child.kill()
    assert simulator() == [os.environ["PYTHONPATH"], signal.SIG_DFL, 0]


def test_a_python_that_an_environments_own_process_starts_is_as_the_users(simulator):
    open_instance(
        configure("env.own_process=true", "env.id=null", "env._target_=simulator.make").env, False
    ).close()
    assert simulator() == [os.environ["PYTHONPATH"], signal.SIG_DFL, 0]


@pytest.mark.parametrize("number", [signal.SIGUSR2, signal.SIGTERM, signal.SIGHUP])
def test_a_learner_that_is_stopped_while_it_starts_has_not_failed(slow_start, number):
    run = prepared()
    with closing(LocalQueue()) as queue:
        queue.submit([(run, run.compute())])
        queue.poll()
        wait_until(Path("starting").exists)
        queue._running[0].child.process.send_signal(number)
        wait_until(queue.poll)
    assert (run.manifest().status, run.manifest().error) == ("interrupted", None)


def test_a_worker_outlives_stop_signals_that_come_while_it_starts(slow_start):
    worker = start_worker(prepared(), "no number")  # which ends it before TensorFlow's import
    wait_until(Path("starting").exists)
    for number in STOP_SIGNALS:
        worker.process.send_signal(number)
    Path("go").touch()
    worker.process.wait(60)
    dismiss([worker])
    assert "invalid literal" in RunDirectory("run").worker_log("no number").read_text()
