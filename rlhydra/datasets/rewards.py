"""`train.reward_scale` and `train.reward_shift`: the rewards that an agent learns from."""

from typing import NamedTuple

import numpy as np

from rlhydra.config.schema import Train
from rlhydra.datasets.table import DatasetError, Table

_RANGE = 1000  # of the episodes' returns, as Kostrikov et al. (2022) scale locomotion


class RewardMap(NamedTuple):
    scale: float = 1.0
    shift: float = 0.0

    def apply(self, reward: np.ndarray) -> np.ndarray:
        return reward if self == RAW else np.asarray(reward, float) * self.scale + self.shift

    def undo(self, reward: np.ndarray) -> np.ndarray:
        return reward if self == RAW else (reward - self.shift) / self.scale


RAW = RewardMap()


def reward_map(train: Train, table: Table | None) -> RewardMap:
    if train.reward_scale != "episode_range":
        return RewardMap(train.reward_scale, train.reward_shift)
    assert table is not None
    returns = np.bincount(table.episodes()[table.usable], table.reward[table.usable])
    if not np.ptp(returns):
        raise DatasetError(
            table.path,
            f"every episode has the return {returns[0]:g}, so train.reward_scale=episode_range "
            "means nothing; give it a number",
        )
    return RewardMap(_RANGE / float(np.ptp(returns)), train.reward_shift)
