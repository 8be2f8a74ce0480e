"""Action masks as environments give them."""

from typing import Any, NamedTuple

import numpy as np

from rlhydra.envs.portable.wrappers import method_of

MASK = "action_mask"


class MaskApart(NamedTuple):
    """A mask that comes outside the observation, and is to join it."""

    source: str  # info or method
    size: int


def mask_of(env: Any, info: Any, source: str) -> np.ndarray | None:
    mask = info.get(MASK) if source == "info" else method_of(env, "action_masks")()
    return None if mask is None else flat_mask(mask)


def flat_mask(mask: Any) -> np.ndarray:
    """The masks of all discrete parts in a row, from an array or a tuple or dict of them."""
    if isinstance(mask, dict):
        mask = [mask[key] for key in sorted(mask)]
    if isinstance(mask, (tuple, list)) and not np.isscalar(mask[0]):
        return np.concatenate([flat_mask(part) for part in mask])
    return np.ravel(mask)
