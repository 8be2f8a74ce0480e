"""What a worker needs of an agent's policies."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlhydra.agents import MAIN
from rlhydra.envs.batch import EnvBatch
from rlhydra.workers.play import Decision, State, play


class Actor(ABC):
    """Acts for a batch of environments, with the weights that it was last given."""

    @abstractmethod
    def load(self, weights: Sequence[np.ndarray]) -> None:
        """Takes what the learner's `Model.weights` gave."""

    @abstractmethod
    def blank_state(self, batch_size: int, greedy: str | None) -> State:
        """The memories of the greedy policy of that name, or else of the collecting one."""

    @abstractmethod
    def act(self, envs: EnvBatch, state: State, how: np.random.Generator | str) -> Decision:
        """`how` is a generator to sample the collecting policy with, or a greedy policy's name."""

    def get_ready(self, rows: int) -> None:  # noqa: B027 - only some have work to do ahead
        """For collecting with that many environments."""

    def play_greedily(self, envs: EnvBatch, policy: str = MAIN, **options: Any) -> None:
        """Plays the episodes that have just begun; `options` are those of `play`."""
        state = self.blank_state(len(envs), policy)
        play(envs, functools.partial(self.act, how=policy), state, **options)
