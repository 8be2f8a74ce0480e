"""Holds environments in a process of their own, and answers the requests of the one that began it.

A request names a method of `Server` and its arguments. The answer is the result, any error, and the
files that were opened meanwhile.
"""

import contextlib
import faulthandler
import importlib
import importlib.metadata
import platform
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import SourceFileLoader
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from rlhydra.envs.portable.factory import Recipe
from rlhydra.envs.portable.infos import looked_up
from rlhydra.envs.portable.instance import new_instance
from rlhydra.envs.portable.masks import MaskApart
from rlhydra.envs.portable.randomness import global_state
from rlhydra.envs.portable.repeats import MARK, Repeats
from rlhydra.envs.portable.wire import decode, encode
from rlhydra.errors import RlhydraError
from rlhydra.redaction import remember
from rlhydra.system.opened_files import Watch, is_library, watching
from rlhydra.system.stop_signals import ignore_stop_signals
from rlhydra.system.streams import guard_output


class Server:
    def __init__(self, watch: Watch) -> None:
        self._watch, self._repeats = watch, Repeats()
        self._instances: dict[int, Any] = {}
        self._users_folders: Sequence[str] | None = None

    def answer(self, request: bytes) -> bytes:
        repeats, watch = self._repeats, self._watch
        if request[:1] == MARK:
            method, *arguments = "step", *repeats.unpacked_request(request)
        else:
            method, *arguments = decode(request)
            if method == "step":
                repeats.note_request(*arguments)
        try:
            result = getattr(self, method)(*arguments)
            if method == "step":
                if not watch.opened and (packed := repeats.packed_answer(result)):
                    return packed
                repeats.note_answer(result)
            return encode((result, None, watch.take()))
        except Exception as error:
            return encode((None, _described(error), watch.take()))

    def begin(self, journal: str | None, users_folders: Sequence[str] | None) -> None:
        """With `users_folders`, a module from elsewhere that is not installed counts as data."""
        self._users_folders = users_folders
        if journal:
            self._watch.keep_journal(Path(journal))

    def open(
        self, number: int, settings: Any, recipe: tuple[Any, ...], mask: Any, rows: int | None
    ) -> None:
        remember({"env": settings})  # this process reads no config, but prints may show secrets
        self._instances[number] = new_instance(Recipe(*recipe), mask and MaskApart(*mask), rows)
        for file in self._unseen_modules():
            self._watch.note(bytes(file), "r")

    def ask(self, number: int, method: str, *arguments: Any) -> Any:
        return getattr(self._instances[number], method)(*arguments)

    def call(self, number: int, module: str, function: str, *arguments: Any) -> Any:
        found = getattr(importlib.import_module(module), function)
        return self._instances[number].call(found, *arguments)

    def step(self, numbers: Sequence[int], actions: Any, keys: Sequence[str]) -> tuple[Any, ...]:
        """Gymnasium's five values as columns. An info has only the `keys` that it holds."""
        outcomes = []
        for number, action in zip(numbers, actions):
            observation, reward, terminated, truncated, info = self._instances[number].step(action)
            # Copies, before another instance can reuse an array.
            shown = encode(_part_of(info, keys)) if keys else None
            seen = observation.copy() if type(observation) is np.ndarray else encode(observation)
            reward = float(reward) if isinstance(reward, float) else reward
            outcomes.append((seen, reward, bool(terminated), bool(truncated), shown))
        observations, *others = map(list, zip(*outcomes))
        forms = {(getattr(one, "shape", None), getattr(one, "dtype", None)) for one in observations}
        is_regular = len(forms) == 1 and not isinstance(observations[0], bytes)
        return np.array(observations) if is_regular else observations, *others

    def global_state(self) -> int:
        return global_state()

    def packages(self) -> dict[str, str]:
        found = {one.metadata["Name"]: one.version for one in importlib.metadata.distributions()}
        return {"python": platform.python_version()} | {n.lower(): found[n] for n in found if n}

    def close(self, number: int) -> None:
        self._instances.pop(number).close()

    def close_all(self) -> None:
        for number in list(self._instances):
            self.close(number)

    def _unseen_modules(self) -> Iterator[Path]:
        """Those that the run's own record of code cannot have found."""
        for module in list(sys.modules.values()) if self._users_folders is not None else ():
            loader = getattr(module, "__dict__", {}).get("__loader__")
            if type(loader) is SourceFileLoader and not is_library(loader.path):
                file = Path(loader.path).absolute()
                root = file.parents[loader.name.count(".") + (file.stem == "__init__")]
                if str(root) not in (self._users_folders or ()):
                    yield file


def _part_of(info: Any, keys: Sequence[str]) -> Any:
    """Where one is missing, the other keys stay too, for the message that names them."""
    found = {key: value for key in keys if (value := looked_up(info, key)) is not None}
    if len(found) == len(keys) or not isinstance(info, Mapping):
        return found
    return dict.fromkeys(info) | found


def serve(requests_at: int, answers_at: int) -> None:
    """On these file descriptors, until the first is closed."""
    guard_output()
    ignore_stop_signals()
    faulthandler.enable()
    requests, answers = Connection(requests_at, writable=False), Connection(answers_at, False)
    with watching() as watch:
        server = Server(watch)
        with contextlib.suppress(EOFError, ConnectionError):
            while True:
                answers.send_bytes(server.answer(requests.recv_bytes()))
        server.close_all()


def _described(error: Exception) -> tuple[str | None, str, dict[str, Any]]:
    """The class and attributes of one of our own errors; of any other, the user's traceback."""
    if isinstance(error, RlhydraError):
        return type(error).__name__, str(error), vars(error)
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    return None, "".join(traceback.format_exception(type(error), error, frames)).rstrip(), {}


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
