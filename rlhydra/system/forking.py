"""Processes that are forked from a server, and so begin with its modules imported.

Each is as a new process would be, with its own folder, variables, streams, signals, cores and
process group. Only its parent is the server, which passes its exit code on.
"""

import contextlib
import dataclasses
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import IO

from setproctitle import setproctitle


@dataclasses.dataclass
class Request:
    module: str
    arguments: list[str]
    search_path: list[str]
    variables: dict[str, str]
    cwd: str | None
    process_group: int
    # What a child would have inherited from the process that asks.
    cores: list[int] = dataclasses.field(default_factory=lambda: list(os.sched_getaffinity(0)))
    blocked: list[int] = dataclasses.field(
        default_factory=lambda: list(signal.pthread_sigmask(signal.SIG_BLOCK, []))
    )


class Forks:
    """The asking end of a server's socket."""

    inherited: "Forks | None" = None  # in a fork, that of its own server

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def fork(self, request: Request, output: IO[bytes]) -> "Forked | None":
        """Waits until the server has done its imports. None if it has ended."""
        ours, theirs = socket.socketpair()
        request = dataclasses.replace(request, cwd=request.cwd or str(Path.cwd()))
        with contextlib.suppress(OSError, ValueError):
            with theirs:
                socket.send_fds(self._connection, [b"."], [theirs.fileno(), output.fileno()])
            ours.sendall(json.dumps(vars(request)).encode() + b"\n")
            return Forked(ours, int(_line_from(ours)))
        ours.close()
        return None

    def close(self) -> None:
        self._connection.close()


class Forked:
    """Has those parts of `subprocess.Popen` that we use."""

    def __init__(self, news: socket.socket, pid: int) -> None:
        self._news, self.pid = news, pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)
        return None

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            (waiting := select.poll()).register(self._news, select.POLLIN)
            if not waiting.poll(None if timeout is None else 1000 * timeout):
                raise subprocess.TimeoutExpired(str(self.pid), timeout or 0)
            # Without its server, it counts as killed. The caller then ends its group.
            self.returncode = int(_line_from(self._news) or -signal.SIGKILL)
            self._news.close()
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


def serve(serving_end: int, asking_end: int, variables_before: dict[str, str]) -> None:
    """Forks for each request, and runs its module there. The server itself never returns from it.

    A fork also gets the variables that have been set here since `variables_before`.
    """
    if len(list(Path("/proc/self/task").iterdir())) > 1:
        sys.exit("A fork would lack the other threads, and might find their locks held.")
    Forks.inherited = Forks(socket.socket(fileno=asking_end))
    os.set_inheritable(asking_end, False)
    request, output = _in_a_fork(socket.socket(fileno=serving_end))
    request.variables |= dict(os.environ.items() - variables_before.items())
    _become(request, output)
    runpy.run_module(request.module, run_name="__main__", alter_sys=True)


def _in_a_fork(requests: socket.socket) -> tuple[Request, int]:
    """Returns only there, with none of the server's own sockets left open."""
    woken, waking = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waking.fileno())
    children: dict[int, socket.socket] = {}
    (waiting := select.poll()).register(requests, select.POLLIN)
    waiting.register(woken, select.POLLIN)
    while True:
        ready = dict(waiting.poll())
        if woken.fileno() in ready:
            woken.recv(4096)
            for pid in list(children):
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    with children.pop(pid) as news:
                        _tell(news, os.waitstatus_to_exitcode(status))
        if requests.fileno() not in ready:
            continue
        _, (number, output), *_ = socket.recv_fds(requests, 1, 2)
        news = socket.socket(fileno=number)
        with contextlib.suppress(OSError, ValueError):  # the one who asked has died
            with news.makefile("rb") as lines:
                request = Request(**json.loads(lines.readline()))
            if pid := os.fork():
                children[pid] = news
                # Before it is known, so that the one who asked finds both in place.
                os.setpgid(pid, request.process_group)
                os.sched_setaffinity(pid, request.cores)
                _tell(news, pid)
            else:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for connection in (requests, woken, waking, news, *children.values()):
                    connection.close()
                return request, output
        if news not in children.values():
            news.close()
        os.close(output)


def _become(request: Request, output: int) -> None:
    for number in (1, 2):
        os.dup2(output, number)
    os.close(output)
    os.setpgid(0, request.process_group)  # which fails if the one who asked has died
    os.chdir(str(request.cwd))
    # Before the variables change, since it finds its place by them.
    setproctitle(" ".join([sys.executable, "-m", request.module, *request.arguments]))
    os.environ.clear()
    os.environ.update(request.variables)
    sys.argv[1:] = request.arguments
    sys.path[:] = dict.fromkeys([*request.search_path, *sys.path])
    importlib.invalidate_caches()
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed()  # Python does so for its own generator
    signal.pthread_sigmask(signal.SIG_SETMASK, request.blocked)


def _tell(news: socket.socket, number: int) -> None:
    with contextlib.suppress(OSError):
        news.sendall(b"%d\n" % number)


def _line_from(connection: socket.socket) -> bytes:
    """Byte by byte, since the next line may have come already. Empty if the other end has gone."""
    with contextlib.suppress(ConnectionError), connection.makefile("rb", 0) as lines:
        return lines.readline()
    return b""
