"""Children that are forked from a server, held against those that are started anew."""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from support import strays, wait_until

from rlhydra.system.processes import Child, ForkServer
from rlhydra.system.stop_signals import stop_signals_blocked

SERVER = """
import os, sys, threading, numpy
from rlhydra.system.forking import serve
if sys.argv[3:]:
    threading.Thread(target=threading.Event().wait, daemon=True).start()
numpy.random.seed(0)
serve(int(sys.argv[1]), int(sys.argv[2]), dict(os.environ))
"""
TELLER = """
import json, numpy, os, signal, sys, time
handlers = [str(signal.getsignal(number)) for number in (signal.SIGTERM, signal.SIGCHLD)]
blocked = sorted(signal.pthread_sigmask(signal.SIG_BLOCK, []))
same = [sys.argv[1:], os.getcwd(), dict(os.environ), handlers, blocked, sys.stdin.read()]
same += [sorted(os.sched_getaffinity(0)), os.getpgrp() != os.getpgid(os.getppid()), __name__]
print(json.dumps([same, os.getppid(), numpy.random.rand()]))
print("a warning", file=sys.stderr)
time.sleep(999) if sys.argv[1] == "stay" else sys.exit(7)
"""


@pytest.fixture
def server(request):
    Path("server.py").write_text(SERVER)
    Path("elsewhere").mkdir()
    made = ForkServer("server", getattr(request, "param", []), None, [".", *sys.path], {})
    Path("teller.py").write_text(TELLER)
    yield made
    made.kill()
    wait_until(lambda: not strays(), seconds=10)


def teller(forks, word="leave", log="log"):
    Path(log).unlink(missing_ok=True)
    return Child("teller", [word], Path(log), "elsewhere", [".", *sys.path], {"OWN": "1"}, forks)


def told(forks):
    child = teller(forks)
    assert child.process.wait(60) == 7
    child.kill()
    said, warning = Path("log").read_text().splitlines()
    assert warning == "a warning"
    return json.loads(said)


def test_a_fork_is_as_a_new_process_but_for_its_parent(server):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        with stop_signals_blocked():
            forked, new = told(server.forks), told(None)
    finally:
        os.sched_setaffinity(0, cores)
    assert forked[0] == new[0] and (forked[1], new[1]) == (server.process.pid, os.getpid())
    again = told(server.forks)
    assert again[0] == told(None)[0] != new[0] and again[2] != forked[2]


def test_each_gets_its_own_signals_and_the_server_outlasts_them(server):
    one, other = (teller(server.forks, "stay", log) for log in "ab")
    wait_until(lambda: Path("a").read_text() and Path("b").read_text())
    assert "-m teller stay" in " ".join(psutil.Process(one.process.pid).cmdline())
    server.process.send_signal(signal.SIGTERM)  # as SLURM and a closed terminal signal everyone
    one.process.send_signal(signal.SIGTERM)
    assert (one.process.wait(60), other.process.poll()) == (-signal.SIGTERM, None)
    for child in (one, other):
        child.kill()
    assert other.process.returncode == -signal.SIGKILL
    assert told(server.forks)[1] == server.process.pid


def test_without_its_server_a_fork_counts_as_killed_and_the_next_is_started_anew(server):
    orphan = teller(server.forks, "stay", "a")
    server.process.kill()
    assert orphan.process.wait(60) == -signal.SIGKILL
    orphan.kill()
    assert told(server.forks)[1] == os.getpid()


@pytest.mark.parametrize("server", [["with a thread"]], indirect=True)
def test_a_server_with_a_second_thread_forks_nothing(server):
    assert told(server.forks)[1] == os.getpid()
