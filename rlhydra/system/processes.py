"""Child processes that cannot outlive this one."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rlhydra.system.forking import Forks, Request
from rlhydra.system.stop_signals import stop_signals_blocked

# Thread pools of numerical libraries would fight the learner for its cores.
SINGLE_THREADED = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
# Waits for its input to close, which the kernel does when we die, then kills its process group.
_GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM USR2; read -r line; kill -9 0"]
_CLEANER = ["/bin/sh", "-c", "trap '' HUP INT TERM USR2; read -r line; rm -rf -- \"$0\""]
# A child that has this folder on its path imports this module before any other.
HOOK_FOLDER, HOOK_MODULE = "rlhydra-first", "rlhydra_import_hook"
_RUN_MODULE = (
    "import json, runpy, sys; "
    "sys.path[:] = dict.fromkeys(json.loads(sys.argv.pop()) + sys.path); "
    f"any(e.endswith('/{HOOK_FOLDER}') for e in sys.path) and __import__('{HOOK_MODULE}'); "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


class Guarded:
    """A process in a group of its own, which Ctrl-C does not reach.

    The whole group, with any simulator that it started, dies when this process does.
    """

    def __init__(self, start: Callable[..., Any]) -> None:
        """`start(process_group=...)` gives a `subprocess.Popen`, or the like."""
        self.started = time.monotonic()
        self._guard = subprocess.Popen(
            _GUARD, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0
        )
        try:
            self.process: subprocess.Popen[bytes] = start(process_group=self._guard.pid)
        except OSError:
            self._guard.communicate()
            raise

    def kill(self) -> None:
        """Ends the group at once, and reaps what we started of it."""
        if self._guard.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self.process.wait()


class Child(Guarded):
    """Runs a module."""

    def __init__(
        self,
        module: str,
        arguments: Sequence[str],
        log: Path,
        cwd: str | None = None,
        search_path: Sequence[str] | None = None,
        variables: Mapping[str, str] | None = None,
        forks: Forks | None = None,
    ) -> None:
        """It imports from `search_path`, and by default whatever this process can.

        With `forks`, it is forked from their server, unless that cannot be done.
        """
        environment = {**SINGLE_THREADED, **os.environ, **(variables or {})}

        def start(process_group: int) -> Any:
            with log.open("ab") as output:
                path = _absolute(search_path)
                request = Request(module, list(arguments), path, environment, cwd, process_group)
                return (forks and forks.fork(request, output)) or subprocess.Popen(
                    python_command(module, arguments, search_path),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=environment,
                    cwd=cwd,
                    process_group=process_group,
                )

        super().__init__(start)


class ForkServer(Guarded):
    """A module that ends in `forking.serve`, and so spares its forks what it has imported."""

    def __init__(
        self,
        module: str,
        arguments: Sequence[str],
        cwd: str | None,
        search_path: Sequence[str],
        variables: Mapping[str, str],
    ) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.forks, numbers = Forks(ours), [theirs.fileno(), ours.fileno()]
        command = python_command(module, [*map(str, numbers), *arguments], search_path)
        # Whatever goes wrong there will recur in a process that is started in the usual way.
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        options = {"env": {**SINGLE_THREADED, **os.environ, **variables}, "cwd": cwd, **quiet}
        with theirs, stop_signals_blocked():
            super().__init__(partial(subprocess.Popen, command, pass_fds=numbers, **options))

    def kill(self) -> None:
        self.forks.close()
        super().kill()


@contextlib.contextmanager
def scratch_folder(prefix: str) -> Iterator[Path]:
    """A temporary folder that is removed even if this process is killed."""
    folder = tempfile.mkdtemp(prefix=prefix)
    quiet: dict[str, Any] = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    with subprocess.Popen(
        [*_CLEANER, folder], stdin=subprocess.PIPE, cwd="/", process_group=0, **quiet
    ):
        yield Path(folder)


def end_children(children: Sequence[Child], number: signal.Signals, seconds: float) -> None:
    """Signals them, and kills whatever is left after `seconds`."""
    for child in children:
        child.process.send_signal(number)
    deadline = time.monotonic() + seconds
    for child in children:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.process.wait(max(0, deadline - time.monotonic()))
        child.kill()


def python_command(
    module: str, arguments: Sequence[str], search_path: Sequence[str] | None = None
) -> list[str]:
    """Runs a module that imports from `search_path`, and by default whatever this process can.

    The path is an argument. PYTHONPATH would also reach any other Python that a simulator starts.
    """
    entries = _absolute(search_path)
    return [sys.executable, "-uP", "-c", _RUN_MODULE, module, *arguments, json.dumps(entries)]


def _absolute(search_path: Sequence[str] | None) -> list[str]:
    return [str(Path(entry).absolute()) for entry in search_path or sys.path]


def describe_exit(code: int) -> str:
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
