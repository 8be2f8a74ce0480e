"""Which numbers vary by too little, beside their size, for float32 to hold."""

import numpy as np

_FEWEST_LEVELS = 8  # that float32 must have within an entry's range
_LARGE = 2.0**20  # from here on, its steps are an eighth or more
_JITTER, _RELATIVE_JITTER = 1e-6, 1e-14  # of a simulator's own arithmetic


def float32_step(size: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.spacing(np.abs(size).astype(np.float32)).astype(float)


def is_coarse(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For each entry, whether float32 has only a few values between its extremes."""
    return high.astype(float) - low < _FEWEST_LEVELS * float32_step(high)


def would_be_lost(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Of entries that are still exact: whether they vary, and float32 would hide that."""
    least = np.maximum(_JITTER, _RELATIVE_JITTER * np.abs(high))
    return is_coarse(low, high) & (high - low > least)


def may_be_lost(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Of entries that are float32 already: whether they are large, and all but constant."""
    return is_coarse(low, high) & (np.abs(high) >= _LARGE)


def entry_name(name: str, shape: tuple[int, ...], at: int) -> str:
    """Of the entry at this flat place."""
    return name + (str(list(map(int, np.unravel_index(at, shape)))) if shape else "")
