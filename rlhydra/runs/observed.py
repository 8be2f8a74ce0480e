"""What a run's steps have been like, which the means in its metrics cannot show."""

import math
from pathlib import Path

import msgspec
import numpy as np

from rlhydra.errors import RunDirectoryError
from rlhydra.system.arrays import from_bytes, to_bytes
from rlhydra.system.files import read_bytes, write_bytes


class Span(msgspec.Struct):
    """The extremes of each entry of an observation's leaf."""

    low: np.ndarray
    high: np.ndarray


class Observed(msgspec.Struct):
    """Of all steps so far, with the environment's own rewards."""

    steps: int = 0
    lowest_reward: float = math.inf
    highest_reward: float = -math.inf
    terminations: int = 0
    truncations: int = 0
    spans: dict[str, Span] = {}  # of the leaves that are numbers, by their names
    choices: list[int] = []  # of each discrete part of an action
    action_numbers: int = 0  # its continuous axes

    @classmethod
    def read(cls, file: Path) -> "Observed":
        """Blank for a run that has recorded none."""
        try:
            return from_bytes(read_bytes(file), cls) if file.exists() else cls()
        except (OSError, TypeError, ValueError) as error:
            raise RunDirectoryError(f"Cannot read {file}: {error}") from None

    def write(self, file: Path) -> None:
        write_bytes(file, to_bytes(self))

    def add_rewards(self, rewards: np.ndarray) -> None:
        self.steps += len(rewards)
        self.lowest_reward = min(self.lowest_reward, float(rewards.min()))
        self.highest_reward = max(self.highest_reward, float(rewards.max()))

    def add_observations(self, name: str, values: np.ndarray) -> None:
        low, high = values.min(0), values.max(0)
        if span := self.spans.get(name):
            low, high = np.minimum(low, span.low), np.maximum(high, span.high)
        self.spans[name] = Span(np.asarray(low), np.asarray(high))
