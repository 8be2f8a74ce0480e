"""Callbacks: the user's code in the learner, and the mirrors and display that show each row."""

import functools
import math
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from hydra.utils import get_object

from rlhydra.config.hooks import misspelt_hook
from rlhydra.config.schema import Config
from rlhydra.config.secret_references import revealed
from rlhydra.engine.checkpointing import LearnerState
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import CallbackError, ConfigError
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.metrics import Row, read_rows
from rlhydra.seeding import stream
from rlhydra.system.arrays import from_bytes, to_bytes

if TYPE_CHECKING:
    from rlhydra.agents.base import Agent


@dataclass
class LiveRun:
    """What a callback is shown of its run."""

    config: Config
    directory: RunDirectory
    spaces: Spaces
    agent: "Agent"
    resumed: bool  # from a checkpoint
    _state: LearnerState
    _build_agent: Callable[[np.random.Generator], "Agent"]
    callbacks: dict[str, "Callback"] = field(default_factory=dict)  # the config's, by name

    @property
    def path(self) -> Path:
        return self.directory.path

    @property
    def env_steps(self) -> int:
        return self._state.env_steps

    @property
    def updates(self) -> int:
        return self._state.updates

    @property
    def progress(self) -> int:
        """In the unit of `config.budget`: steps, or updates for an offline run."""
        return self._state.progress

    def rows(self) -> list[Row]:
        """Those that have been written."""
        return read_rows(self.directory.metrics_file)

    def rng(self, purpose: str) -> np.random.Generator:
        """Random numbers that depend on the run's seed, the purpose and the progress alone."""
        ahead = self._state.updates_ahead  # the progress stays 0 while a run pretrains
        place = (self.progress, ahead) if ahead else (self.progress,)
        return stream(self.config.seed, f"callback {purpose}", *place)

    def fresh_agent(self) -> "Agent":
        """Another agent of the same config, with newly drawn weights to copy from."""
        return self._build_agent(self.rng("fresh agent"))

    def stop(self, reason: str) -> None:
        """Finishes the run after this iteration, with a final evaluation."""
        self._state.stop_reason = self._state.stop_reason or str(reason) or "no reason was given"


class Callback:
    """Runs in the learner, between iterations. Changes to the agent reach the workers.

    Keep whatever must survive a resume in `state`. Other attributes start afresh.
    """

    @functools.cached_property
    def state(self) -> dict[str, Any]:
        """Numbers, text, NumPy arrays, and lists and dicts of those. It is checkpointed."""
        return {}

    def on_start(self, run: LiveRun) -> None:
        """At the start, and again at every resume; `run.resumed` tells which."""

    def on_iteration(self, run: LiveRun) -> None:
        """After each iteration's updates."""

    def on_row(self, row: Row, run: LiveRun) -> None:
        """Before each row of metrics is written. It may add numbers to the row."""

    def on_close(self, run: LiveRun) -> None:
        """When this process leaves the run, however that comes about, short of a kill."""


class Callbacks:
    """The config's callbacks, in its order, and then `outputs`, which see rows once written."""

    def __init__(self, run: LiveRun, state: LearnerState, outputs: Sequence[Callback]) -> None:
        self._run, self._state, self._outputs = run, state, outputs
        self._closing = ExitStack()
        self._own = {name: _build(name, keys) for name, keys in run.config.callbacks.items()}
        run.callbacks = dict(self._own)
        for name, saved in state.callbacks.items():
            self._own[name].state = saved

    def __bool__(self) -> bool:
        """Whether any could change the agent."""
        return bool(self._own)

    def start(self) -> None:
        for output in self._outputs:
            output.on_start(self._run)
            self._closing.callback(output.on_close, self._run)
        for name in self._own:
            self._call(name, "on_start")
            self._closing.callback(self._call, name, "on_close")
        self.store_states()  # now, rather than fail at the first checkpoint

    def end_iteration(self) -> None:
        for name in self._own:
            self._call(name, "on_iteration")
        for output in self._outputs:
            output.on_iteration(self._run)

    def complete(self, row: Row) -> Row:
        """The row, with the numbers that callbacks add."""
        for name in self._own:
            self._call(name, "on_row", seen := dict(row))
            with _blaming(name, "on_row"):
                row = row | _added(row, seen)
        return row

    def show(self, row: Row) -> None:
        for output in self._outputs:
            output.on_row(row, self._run)

    def store_states(self) -> None:
        for name, callback in self._own.items():
            with _blaming(name, "its state, which cannot be checkpointed"):
                self._state.callbacks[name] = from_bytes(to_bytes(callback.state), dict[Any, Any])

    def close(self) -> None:
        self._closing.close()

    def _call(self, name: str, hook: str, *arguments: Any) -> None:
        with _blaming(name, hook):
            getattr(self._own[name], hook)(*arguments, self._run)


@contextmanager
def _blaming(name: str, place: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = traceback.format_exc().rstrip()
        raise CallbackError(f"callbacks.{name} failed in {place}.\n{cause}") from error


def _build(name: str, keys: dict[str, Any]) -> Callback:
    arguments = revealed(keys)
    target = arguments.pop("_target_")
    with _blaming(name, "its constructor"):
        callback = get_object(target)(**arguments)
    if not isinstance(callback, Callback):
        raise ConfigError(f"callbacks.{name}._target_: {target} is no subclass of rlhydra.Callback")
    hooks = [hook for hook in vars(Callback) if hook.startswith("on_")]
    if problem := misspelt_hook(type(callback), hooks, suspect=lambda name: name.startswith("on_")):
        raise ConfigError(f"callbacks.{name}: {problem}")
    return callback


def _added(row: Row, seen: dict[str, Any]) -> Row:
    if changed := [name for name, value in row.items() if seen.get(name) != value]:
        raise ValueError(f"a callback may add to a row, but this changed {changed[0]}")
    added = {name: float(value) for name, value in seen.items() if name not in row}
    for name, value in added.items():
        if not isinstance(name, str) or not math.isfinite(value):
            raise ValueError(f"a row holds finite numbers by name, not {name!r}: {value}")
    return added
