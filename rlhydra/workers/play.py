"""The one loop that plays episodes: for training, evaluation, datasets and checks."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlhydra.envs.batch import EnvBatch
from rlhydra.envs.episodes import Segment

State = list[np.ndarray]  # a policy's memories, with a row for each stream


class Decision(NamedTuple):
    action: np.ndarray  # as it is recorded
    env_action: np.ndarray  # as it is sent
    state: State  # afterwards
    extras: dict[str, np.ndarray]


class Trace:
    """Steps in arrays of [row, step, ...]. They double in length if `steps` proves too few."""

    def __init__(self, rows: int, steps: int) -> None:
        self._steps, self._at = steps, 0
        self._lengths = np.zeros(rows, int)  # a row that has once been idle stays so
        self._columns: dict[tuple[str, Any], np.ndarray] = {}

    def before_step(self, envs: EnvBatch, state: State, decision: Decision) -> None:
        if self._at == self._steps:
            self._steps *= 2
            self._columns = {
                key: np.concatenate([column, np.empty_like(column)], 1)
                for key, column in self._columns.items()
            }
        self._lengths += envs.playing
        self._write("observation", enumerate(envs.observation))
        self._write("policy_state", enumerate(state))
        self._write("extras", (envs.extras | decision.extras).items())
        self._write("plain", (("action", decision.action), ("first", envs.steps == 0)))

    def after_step(self, envs: EnvBatch) -> None:
        self._write("next_observation", enumerate(envs.observation))
        ends = ("terminated", envs.terminated), ("truncated", envs.truncated)
        self._write("plain", (("reward", envs.reward), *ends))
        self._at += 1

    def segment(self, row: int, **more: Any) -> Segment:
        def group(name: str) -> dict[Any, Any]:
            columns = self._columns.items()
            return {key: c[row, : self._lengths[row]] for (of, key), c in columns if of == name}

        lists = ("observation", "next_observation", "policy_state")
        more |= {name: list(group(name).values()) for name in lists}
        return Segment(extras=group("extras"), **(group("plain") | more))

    def _write(self, group: str, entries: Any) -> None:
        for key, values in entries:
            if not self._at:
                shape = (len(values), self._steps, *values.shape[1:])
                self._columns[group, key] = np.empty(shape, values.dtype)
            self._columns[group, key][:, self._at] = values


def play(
    envs: EnvBatch,
    decide: Callable[[EnvBatch, State], Decision],
    state: State,
    *,
    steps: int | None = None,
    trace: Trace | None = None,
    on_idle: Callable[[int, int], None] | None = None,
    on_end: Callable[[int], None] | None = None,
) -> State:
    """Steps the rows that are in an episode, until none is or `steps` times. Returns the state.

    `on_idle(row, step)` may begin an episode in a row without one. `on_end(row)` follows each end.
    """
    for step in itertools.count() if steps is None else range(steps):
        rows = _where(envs.playing)
        if on_idle and len(rows) < len(envs):
            for row in _where(~envs.playing):
                on_idle(row, step)
                for memory in state:
                    memory[row] = 0
            rows = _where(envs.playing)
        if not rows:
            break
        decision = decide(envs, state)
        if trace:
            trace.before_step(envs, state, decision)
        envs.step(rows, decision.env_action)
        if trace:
            trace.after_step(envs)
        if on_end:
            for row in rows:
                if not envs.playing[row]:
                    on_end(row)
        state = decision.state
    return state


def _where(flags: np.ndarray) -> Sequence[int]:
    return flags.nonzero()[0].tolist()
