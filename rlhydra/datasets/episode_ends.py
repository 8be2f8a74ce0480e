"""Where episodes end in flat arrays, and which of those ends are terminations."""

from pathlib import Path

import numpy as np

from rlhydra.config.schema import Dataset
from rlhydra.datasets.table import DatasetError


def steps_into_episode(ends: np.ndarray) -> np.ndarray:
    """For each row, counted from 1."""
    rows = np.arange(len(ends))
    return rows + 1 - np.maximum.accumulate(np.where(np.roll(ends, 1), rows, 0))


def true_terminations(
    path: Path,
    settings: Dataset,
    terminals: np.ndarray,
    timeouts: np.ndarray | None,
    ends: np.ndarray,
    limit: int | None,
) -> np.ndarray:
    """Many loggers set `terminals` at time-outs too, which would zero the values there."""
    if settings.timeouts_in_terminals is False:
        return terminals
    if timeouts is not None and timeouts.any():
        at_limit, which = timeouts, "time-out"
    else:
        lengths = steps_into_episode(ends) * ends
        if timeouts is None and not settings.max_episode_steps and not np.any(lengths == limit):
            limit = _apparent_limit(lengths[ends])
        at_limit, which = lengths == (limit or -1), f"end of an episode of {limit} steps"
    if settings.timeouts_in_terminals:
        if not at_limit.any():
            raise DatasetError(
                path,
                "dataset.timeouts_in_terminals=true, but it shows no time-out; set "
                "dataset.max_episode_steps to the limit that it was logged with",
            )
        return terminals & ~at_limit
    if at_limit.any() and terminals[at_limit].all():
        raise DatasetError(
            path,
            f"terminals are set at every {which} ({at_limit.sum():,} rows), as in "
            "Stable-Baselines3's replay. Set dataset.timeouts_in_terminals=true if those are only "
            "time-outs, or false if the task really terminated there",
        )
    return terminals


def _apparent_limit(lengths: np.ndarray) -> int | None:
    """A time limit shows as a longest length that is also the commonest."""
    values, counts = np.unique(lengths, return_counts=True)
    longest = int(values.max(initial=0))
    return longest if longest > 1 and counts[-1] > counts[:-1].max(initial=1) else None
