"""The one loop that plays episodes: for training, evaluation, datasets and checks."""

import itertools
from collections import defaultdict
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
    """Steps in arrays of [step, row, ...]. They double in length if `steps` proves too few."""

    def __init__(self, steps: int) -> None:
        self._steps, self._at = steps, 0
        self._names: list[tuple[str, Any]] = []  # each column's group, and its key in that
        self._before: list[np.ndarray] = []
        self._after: list[np.ndarray] = []

    def before_step(self, envs: EnvBatch, state: State, decision: Decision) -> None:
        extras = envs.extras | decision.extras
        values = [envs.playing, envs.steps, decision.action, *envs.observation, *state]
        values += extras.values()
        if not self._at:
            self._allocate(envs, len(state), extras, values)
        elif self._at == self._steps:
            self._steps *= 2
            for columns in (self._before, self._after):
                columns[:] = [np.concatenate([column, np.empty_like(column)]) for column in columns]
        for column, value in zip(self._before, values, strict=True):
            column[self._at] = value

    def after_step(self, envs: EnvBatch) -> None:
        for column, value in zip(self._after, _outcome(envs), strict=True):
            column[self._at] = value
        self._at += 1

    def segment(self, row: int, **more: Any) -> Segment:
        length = self._before[0][: self._at, row].sum()  # a row that has once been idle stays so
        groups: dict[str, dict[Any, Any]] = defaultdict(dict)
        for (group, key), column in zip(self._names, self._before + self._after, strict=True):
            groups[group][key] = np.ascontiguousarray(column[:length, row])
        lists = ("observation", "next_observation", "policy_state")
        more |= {name: list(groups[name].values()) for name in lists}
        more |= {"first": groups["own"]["steps"] == 0, "extras": groups["extras"]}
        return Segment(**groups["plain"], **more)

    def _allocate(self, envs: EnvBatch, memories: int, extras: Any, values: list[Any]) -> None:
        leaves = range(len(envs.observation))
        keys = (
            ("own", ("playing", "steps")),
            ("plain", ("action",)),
            ("observation", leaves),
            ("policy_state", range(memories)),
            ("extras", extras),
            ("plain", ("reward", "terminated", "truncated")),
            ("next_observation", leaves),
        )
        self._names = [(group, key) for group, some in keys for key in some]
        self._before, self._after = (
            [_column(self._steps, value) for value in some] for some in (values, _outcome(envs))
        )


def _column(steps: int, value: np.ndarray) -> np.ndarray:
    """Laid out row by row, so that a row's segment needs no copy."""
    return np.empty((len(value), steps, *value.shape[1:]), value.dtype).swapaxes(0, 1)


def _outcome(envs: EnvBatch) -> list[np.ndarray]:
    return [envs.reward, envs.terminated, envs.truncated, *envs.observation]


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
