"""The one loop that plays episodes: for training, evaluation, datasets and checks."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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


class Trace:
    """Columns of [step, row, ...]. They double in length if `steps` proves too few."""

    def __init__(self, steps: int) -> None:
        self._steps, self._at = steps, 0
        self._before: Steps = {}
        self._after: Steps = {}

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

    def segments(self) -> list[Segment]:
        """One for each row, of the steps in which it played."""
        by_row = {n: x[: self._at].swapaxes(0, 1) for n, x in (self._before | self._after).items()}
        played = by_row.pop("playing")
        by_row["first"] = by_row.pop("age") == 0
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
    trace: Trace | None = None,
    on_idle: Callable[[Sequence[int], int], None] | None = None,
    on_end: Callable[[int], None] | None = None,
) -> State:
    """Steps the rows that are in an episode, until none is or `steps` times. Returns the state.

    `on_idle(rows, step)` may begin episodes in the rows without one. `on_end(row)` follows an end.
    """
    for step in itertools.count() if steps is None else range(steps):
        rows = _where(envs.playing)
        if on_idle and len(rows) < len(envs):
            on_idle(idle := _where(~envs.playing), step)
            for memory in state:
                memory[idle] = 0
            rows = _where(envs.playing)
        if not (rows or envs.resets_by_stepping):
            break
        decision = decide(envs, state)
        if trace:
            trace.before_step(envs, state, decision)
        was_playing = envs.playing.copy()
        envs.step(rows, decision.env_action)
        if trace:
            trace.after_step(envs)
        if on_end:
            for row in _where(was_playing > envs.playing):
                on_end(row)
        state = decision.state
    return state


def _where(flags: np.ndarray) -> Sequence[int]:
    return flags.nonzero()[0].tolist()
