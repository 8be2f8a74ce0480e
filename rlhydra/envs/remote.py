"""Instances in another process, for `env.own_process` and `env.python`.

Only plain data crosses, over pipes that this process and that one alone hold.
"""

import contextlib
import functools
import itertools
import json
import os
import pkgutil
import secrets
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from errno import ENOEXEC
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import msgspec

import rlhydra.errors
from rlhydra.backend.startup import without_our_flags
from rlhydra.config.schema import Env
from rlhydra.envs import portable, suites
from rlhydra.envs.portable.factory import Recipe, RefusedArgumentError
from rlhydra.envs.portable.instance import Game
from rlhydra.envs.portable.masks import MaskApart
from rlhydra.envs.portable.repeats import MARK, Repeats
from rlhydra.envs.portable.wire import decode, encode
from rlhydra.errors import ConfigError, EnvError, EnvLostError
from rlhydra.runs.sources import UNPACKED, is_installed
from rlhydra.system.opened_files import current_journal, note_opened
from rlhydra.system.processes import (
    HOOK_FOLDER,
    HOOK_MODULE,
    Guarded,
    describe_exit,
    python_command,
)
from rlhydra.system.stop_signals import stop_signals_blocked

# Beside `portable` and `suites`, the modules that another interpreter is sent.
_ALSO_SENT = (
    *("errors", "redaction", "envs.examples"),
    *("backend.box2d_patch", "backend.robotics_patch", "backend.simulators"),
    *("system.mappings", "system.opened_files", "system.stop_signals", "system.streams"),
)
_PACKAGE = Path(__file__).parent.parent
_READ_AND_RUN = "import sys; exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))"
_OF_OUR_PYTHON = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")
_ERRORS = vars(rlhydra.errors) | {RefusedArgumentError.__name__: RefusedArgumentError}
_CLOSING_SECONDS = 10
_numbers = itertools.count()
_shared: dict[str, "Host"] = {}  # by env.python


class Host:
    """A process that holds instances. Between `send` and `receive`, others can work too."""

    def __init__(self, python: str | None) -> None:
        self.instances, self._repeats = 0, Repeats()
        self._name = f"env.python={python}" if python else "the process of an environment"
        folders = _users_folders() if python else None
        (their_in, our_out), (our_in, their_out) = os.pipe(), os.pipe()
        self._requests, self._answers = Connection(our_out, False), Connection(our_in, True, False)
        try:
            with stop_signals_blocked():
                self._child = _start(python, their_in, their_out)
        finally:
            os.close(their_in)
            os.close(their_out)
        try:
            if folders is not None:
                self._boot(folders)
            self.ask("begin", (journal := current_journal()) and str(journal), folders)
        except BaseException:
            self.close()
            raise

    def ask(self, *request: Any) -> Any:
        self.send(*request)
        return self.receive()

    def send(self, method: str, *arguments: Any) -> None:
        self._is_stepping, packed = method == "step", None
        if self._is_stepping and not (packed := self._repeats.packed_request(*arguments)):
            self._repeats.note_request(*arguments)
        with contextlib.suppress(OSError):  # `receive` says what became of it
            self._requests.send_bytes(packed or encode((method, *arguments)))

    def receive(self) -> Any:
        try:
            data = self._answers.recv_bytes()
        except (EOFError, OSError):
            raise EnvLostError(f"{self._name} {self.close()}") from None
        except (KeyboardInterrupt, SystemExit):  # its late answer would be taken for the next one
            self.close()
            raise
        if data[:1] == MARK:
            return self._repeats.unpacked_answer(data)
        answer, error, opened = decode(data)
        if opened:
            note_opened(opened)
        if error:
            kind, text, attributes = error
            raised = _ERRORS[kind](text) if kind else EnvError(f"In {self._name}:\n{text}")
            vars(raised).update(attributes)
            raise raised
        if self._is_stepping:
            self._repeats.note_answer(answer)
        return answer

    def close(self) -> str:
        """Returns how it ended."""
        for python in [python for python, host in _shared.items() if host is self]:
            del _shared[python]
        self._requests.close()
        self._answers.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.process.wait(_CLOSING_SECONDS)
        self._child.kill()
        return describe_exit(self._child.process.returncode)

    def _boot(self, folders: list[str]) -> None:
        sources, token = sent_sources(), secrets.token_hex(8)
        boot = sources.pop(f"{portable.__name__}.boot").encode()
        hooks = (f"{entry}/{HOOK_MODULE}.py" for entry in sys.path if entry.endswith(HOOK_FOLDER))
        given = {"sources": sources, "folders": folders, "hook": next(hooks, None), "token": token}
        with (
            contextlib.suppress(BrokenPipeError),
            os.fdopen(self._requests.fileno(), "wb", closefd=False) as pipe,
        ):
            pipe.write(b"%d\n%b%b\n" % (len(boot), boot, json.dumps(given).encode()))
        with os.fdopen(self._answers.fileno(), "rb", 0, closefd=False) as lines:
            for line in lines:
                printed, found, obstacle = line.decode(errors="replace").partition(token)
                print(printed, end="", file=sys.stderr)  # by a wrapper script
                if obstacle.strip():
                    raise ConfigError(f"{self._name} {obstacle.strip()}.")
                if found:
                    return
        raise ConfigError(
            f"{self._name} {self.close()} before it ran anything. It must be a Python, or a script "
            'that hands its arguments and its standard input to one: exec python "$@"'
        )


class RemoteInstance:
    """Has the methods of the instance there. Without `env.own_process`, they share a process."""

    def __init__(
        self, settings: Env, recipe: Recipe, mask: MaskApart | None, rows: int | None
    ) -> None:
        if settings.own_process or not settings.python:
            self.host = Host(settings.python)
        elif settings.python in _shared:
            self.host = _shared[settings.python]
        else:
            self.host = _shared[settings.python] = Host(settings.python)
        self.number = next(_numbers)
        self.host.instances += 1
        try:
            self.host.ask("open", self.number, msgspec.to_builtins(settings), recipe, mask, rows)
        except BaseException:
            self._leave()
            raise

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self.host.ask, "ask", self.number, method)

    def game(self) -> Game:
        return Game(*self.host.ask("ask", self.number, "game"))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        name = function.__module__, function.__name__
        return self.host.ask("call", self.number, *name, *arguments)

    def close(self) -> None:
        if self.host.instances > 1:  # the last one is closed as its process ends
            with contextlib.suppress(EnvLostError):
                self.host.ask("close", self.number)
        self._leave()

    def _leave(self) -> None:
        self.host.instances -= 1
        if not self.host.instances:
            self.host.close()


def step_together(
    instances: Sequence[RemoteInstance], actions: Any, keys: Sequence[str]
) -> Iterator[tuple[Any, ...]]:
    """With one exchange for each process. Of an info, only `keys` are kept."""
    host = instances[0].host
    if all(instance.host is host for instance in instances):
        answers = [host.ask("step", [instance.number for instance in instances], actions, keys)]
    else:  # side by side
        for at, instance in enumerate(instances):
            instance.host.send("step", [instance.number], actions[at : at + 1], keys)
        answers = [instance.host.receive() for instance in instances]
    for columns in answers:
        for seen, *outcome, info in zip(*columns, strict=True):
            yield decode(seen) if type(seen) is bytes else seen, *outcome, info and decode(info)


def sent_sources() -> dict[str, str]:
    """By the names of their modules."""
    names = [f"rlhydra.{name}" for name in _ALSO_SENT] + [suites.__name__]
    for package in (portable, suites):
        names += (m.name for m in pkgutil.iter_modules(package.__path__, f"{package.__name__}."))
    paths = {name: _PACKAGE.joinpath(*name.split(".")[1:]) for name in names}
    return {
        name: (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
        for name, path in paths.items()
    }


def _users_folders() -> list[str]:
    """Those of this process's path that belong neither to its Python nor to us."""
    entries = (os.path.realpath(entry) for entry in sys.path if UNPACKED not in entry)
    ours = os.path.realpath(_PACKAGE.parent)
    found = (e for e in entries if Path(e).is_dir() and not is_installed(e))
    return list(dict.fromkeys(e for e in found if e != ours or Path.cwd().samefile(e)))


def _start(python: str | None, requests: int, answers: int) -> Guarded:
    if python is None:
        command = python_command(f"{portable.__name__}.server", [str(requests), str(answers)])
        return _guarded(command, stdin=subprocess.DEVNULL, pass_fds=[requests, answers])
    # A wrapper script, as for a container, may pass on no other descriptors.
    variables = {name: os.environ[name] for name in os.environ.keys() - _OF_OUR_PYTHON}
    command = [_program(python), "-c", _READ_AND_RUN]
    try:
        return _guarded(command, stdin=requests, stdout=answers, env=without_our_flags(variables))
    except OSError as error:
        hint = " A script must begin with a line such as #!/bin/sh." * (error.errno == ENOEXEC)
        raise ConfigError(f"env.python={python} cannot be run: {error.strerror}.{hint}") from None


def _guarded(command: list[str], **options: Any) -> Guarded:
    return Guarded(functools.partial(subprocess.Popen, command, **options))


def _program(python: str) -> str:
    """A relative path may lead from the folder of a run that is evaluated from elsewhere."""
    path = Path(python).expanduser()
    places = [path, *(Path(folder, path) for folder in _users_folders())]
    found = next((str(place.absolute()) for place in places if place.is_file()), None)
    if found := found or shutil.which(python):
        return found
    hint = f"; did you mean {path / 'bin/python'}?" if (path / "bin/python").exists() else "."
    raise ConfigError(f"env.python={python}: there is no such program{hint}")
