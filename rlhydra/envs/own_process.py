"""An instance in a process of its own, for `env.own_process`.

Calls travel as pickles, over a socket pair that only this process and its child hold.
"""

import contextlib
import functools
import multiprocessing
import subprocess
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import msgspec

from rlhydra.config.schema import Env
from rlhydra.envs.instance import Instance
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import EnvError, RlhydraError
from rlhydra.redaction import remember
from rlhydra.system.opened_files import Watch, current_journal, note_opened, watching
from rlhydra.system.processes import (
    describe_exit,
    ignore_stop_signals,
    python_command,
    stop_signals_blocked,
)
from rlhydra.system.streams import guard_output

_CLOSING_SECONDS = 10


class RemoteInstance:
    """Has the methods of `Instance`. Between `send` and `receive`, others can step too."""

    def __init__(self, settings: Env, evaluation: bool, spaces: Spaces | None = None) -> None:
        self._link, theirs = multiprocessing.Pipe()
        with theirs, stop_signals_blocked():
            self._process = subprocess.Popen(
                python_command(__name__, [str(theirs.fileno()), str(current_journal() or "")]),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        try:
            self._ask("__init__", settings, evaluation, spaces)
        except BaseException:
            self.close()
            raise

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method not in ("reset", "step", "game", "call"):
            raise AttributeError(method)
        return functools.partial(self._ask, method)

    def send(self, method: str, *arguments: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` says what became of it
            self._link.send((method, arguments))

    def receive(self) -> Any:
        try:
            answer, error, opened = self._link.recv()
        except (EOFError, ConnectionError):
            how = describe_exit(self._process.wait())
            raise EnvError(f"the process of an environment {how}") from None
        if opened:
            note_opened(opened)
        if error:
            raise error
        return answer

    def close(self) -> None:
        self._link.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSING_SECONDS)
        self._process.kill()
        self._process.wait()

    def _ask(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()


def open_instance(
    settings: Env, evaluation: bool, spaces: Spaces | None = None
) -> Instance | RemoteInstance:
    return (RemoteInstance if settings.own_process else Instance)(settings, evaluation, spaces)


def _serve(link: Connection, watch: Watch) -> None:
    guard_output()
    ignore_stop_signals()
    instance = Instance.__new__(Instance)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments = link.recv()
            if method == "__init__":  # this process reads no config, but prints may show secrets
                remember({"env": msgspec.to_builtins(arguments[0])})
            try:
                link.send((getattr(instance, method)(*arguments), None, watch.take()))
            except RlhydraError as error:
                link.send((None, error, watch.take()))
            except Exception:
                link.send((None, EnvError(traceback.format_exc().rstrip()), watch.take()))
    if hasattr(instance, "env"):
        instance.close()


if __name__ == "__main__":
    with watching() as _watch:
        if sys.argv[2]:
            _watch.keep_journal(Path(sys.argv[2]))
        _serve(Connection(int(sys.argv[1])), _watch)
