"""The little of an evaluation's episodes that the learner holds its critics and policy against."""

import numpy as np

from rlhydra.envs.batch import EnvBatch
from rlhydra.workers.play import Decision, State

MOST_EPISODES = 32  # the first of an evaluation


class Glimpses:
    """Records as a `Trace` does. It keeps the observations at steps 0, 1, 4, 16, 64 and so on."""

    def __init__(self, rows: int, gamma: float) -> None:
        self._gamma = gamma
        self._returns, self._weights = np.zeros(rows), np.ones(rows)
        self._seen: list[list[list[np.ndarray]]] = [[] for _ in range(rows)]
        self._next = np.zeros(rows, int)

    def before_step(self, envs: EnvBatch, state: State, decision: Decision) -> None:
        self._playing = envs.playing.copy()
        for row in np.flatnonzero(self._playing & (envs.steps == self._next)):
            self._seen[row].append([leaf[row].copy() for leaf in envs.observation])
            self._next[row] = max(1, 4 * self._next[row])

    def after_step(self, envs: EnvBatch) -> None:
        # With several agents, an action may be answered some steps later.
        paid = envs.outcome.get("answered", self._playing)
        self._returns += self._weights * np.where(paid, envs.reward, 0)
        self._weights[paid] *= self._gamma

    def by_row(self, rows: int) -> dict[int, tuple[list[np.ndarray], float]]:
        """The observations and the discounted return, for those of the first rows that acted."""
        return {
            row: (list(map(np.array, zip(*seen, strict=True))), self._returns[row].item())
            for row, seen in enumerate(self._seen[:rows])
            if seen
        }
