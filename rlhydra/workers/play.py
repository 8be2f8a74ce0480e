"""The one loop that plays episodes: for training, evaluation, datasets and checks."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlhydra.envs.batch import EnvBatch
from rlhydra.envs.columns import OBSERVATION, STATE, Steps, as_extras, by_number
from rlhydra.envs.episodes import Segment

State = list[np.ndarray]  # a policy's memories, with a row for each stream


class Decision(NamedTuple):
    action: np.ndarray  # as it is recorded
    env_action: np.ndarray  # as it is sent
    state: State  # afterwards
    extras: dict[str, np.ndarray]  # further columns, such as log_prob


Decide = Callable[[EnvBatch, State], Decision]


class Recorder(Protocol):
    def before_step(self, envs: EnvBatch, state: State, decision: Decision) -> None: ...

    def after_step(self, envs: EnvBatch) -> None: ...


class Trace:
    """Columns of [step, row, ...]. They double in length if `steps` proves too few."""

    def __init__(self, steps: int) -> None:
        self._steps, self._at = steps, 0
        self._before: Steps = {}
        self._after: Steps = {}

    def __len__(self) -> int:
        """How many steps it has recorded whole."""
        return self._at

    def before_step(self, envs: EnvBatch, state: State, decision: Decision) -> None:
        values = [envs.playing, envs.steps, decision.action, *envs.observation, *state]
        values += decision.extras.values()
        if not self._at:
            names = ["playing", "age", "action", *by_number(OBSERVATION, envs.observation)]
            names += [*by_number(STATE, state), *as_extras(decision.extras)]
            self._before = self._blank(dict(zip(names, values, strict=True)))
            self._after = self._blank(envs.outcome)
        elif self._at == self._steps:
            self._steps *= 2
            for columns in (self._before, self._after):
                columns |= {n: np.concatenate([x, np.empty_like(x)]) for n, x in columns.items()}
        for column, value in zip(self._before.values(), values, strict=True):
            column[self._at] = value

    def after_step(self, envs: EnvBatch) -> None:
        for column, value in zip(self._after.values(), envs.outcome.values(), strict=True):
            column[self._at] = value
        self._at += 1

    def halves(self) -> tuple[Steps, Steps]:
        """The columns from before and from after each step, as [row, step, ...]."""
        before, after = (
            {name: x[: self._at].swapaxes(0, 1) for name, x in half.items()}
            for half in (self._before, self._after)
        )
        before["first"] = before.pop("age") == 0
        return before, after

    def segments(self) -> list[Segment]:
        """One for each row, of the steps in which it played."""
        before, after = self.halves()
        played, by_row = before.pop("playing"), before | after
        parts: Sequence[Any] = range(len(played))
        if not played.all():
            by_row = {name: x[played] for name, x in by_row.items()}
            ends = played.sum(1).cumsum().tolist()
            parts = list(map(slice, [0, *ends], ends))
        return [Segment({name: x[part] for name, x in by_row.items()}) for part in parts]

    def _blank(self, values: Steps) -> Steps:
        """Laid out row by row, so that a row's segment needs no copy."""
        return {
            name: np.empty((len(x), self._steps, *x.shape[1:]), x.dtype).swapaxes(0, 1)
            for name, x in values.items()
        }


def play(
    envs: EnvBatch,
    decide: Decide,
    state: State,
    *,
    steps: int | None = None,
    trace: Recorder | None = None,
    on_idle: Callable[[Sequence[int], int], None] | None = None,
    on_end: Callable[[int], None] | None = None,
) -> State:
    """Steps the environments that are in an episode, until none is or `steps` times.

    `on_idle(environments, step)` may begin episodes in those without one. `on_end(environment)`
    follows an end. Returns the memories.
    """
    for step in itertools.count() if steps is None else range(steps):
        running = _where(envs.running)
        if on_idle and len(running) < len(envs.running):
            on_idle(_where(~envs.running), step)
            running = _where(envs.running)
        if not (running or envs.resets_by_stepping):
            break
        for memory in state:
            memory[envs.steps == 0] = 0
        decision = decide(envs, state)
        if trace is not None:
            trace.before_step(envs, state, decision)
        for memory, after in zip(state, decision.state, strict=True):
            memory[envs.playing] = after[envs.playing]
        was_running = envs.running.copy()
        envs.step(running, decision.env_action)
        if trace is not None:
            trace.after_step(envs)
        if on_end:
            for env in _where(was_running > envs.running):
                on_end(env)
    return state


def _where(flags: np.ndarray) -> Sequence[int]:
    return flags.nonzero()[0].tolist()
