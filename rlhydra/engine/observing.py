"""Sums up the steps that a run learns from, for its metrics and for `rlhydra diagnose`."""

from collections.abc import Sequence

import numpy as np

from rlhydra.engine.inputs import Inputs
from rlhydra.engine.model import Sums
from rlhydra.envs.actions import ActionSpace
from rlhydra.envs.columns import OBSERVATION, by_number
from rlhydra.envs.episodes import Segment
from rlhydra.envs.spaces import Leaf, Spaces
from rlhydra.runs.observed import Observed

_AT_A_BOUND = 0.99  # of an action in [-1, 1]


def observe_inputs(observed: Observed, inputs: Inputs) -> None:
    """Before a run's first step."""
    action = inputs.spaces.action
    observed.choices, observed.action_numbers = [*action.counts], action.size - sum(action.counts)
    if dataset := inputs.dataset:
        usable = dataset.table.usable
        observed.add_rewards(dataset.table.reward[usable])
        observed.terminations += int((dataset.table.terminated & usable).sum())
        for leaf, values in zip(inputs.spaces.leaves, dataset.table.observation, strict=True):
            if _is_numbers(inputs.spaces, leaf):
                observed.add_observations(leaf.name, values)


def observe_steps(observed: Observed, spaces: Spaces, segments: Sequence[Segment]) -> Sums:
    if not any(map(len, segments)):
        return {}

    def column(name: str) -> np.ndarray:
        return np.concatenate([segment.steps[name] for segment in segments])

    observed.add_rewards(column("reward"))
    observed.terminations += np.count_nonzero(terminated := column("terminated"))
    observed.truncations += np.count_nonzero(column("truncated") > terminated)
    for name, leaf in by_number(OBSERVATION, spaces.leaves).items():
        if _is_numbers(spaces, leaf):
            # NumPy is slow to reduce over the rows of a narrow array.
            observed.add_observations(leaf.name, np.asfortranarray(column(name)))
    if not observed.action_numbers or (flags := at_bounds(spaces.action, column("action"))) is None:
        return {}
    return {"train/actions_at_bounds": (np.count_nonzero(flags), flags.size)}


def at_bounds(space: ActionSpace, actions: np.ndarray) -> np.ndarray | None:
    """For each continuous axis of each action, if there are any."""
    numbers = space.size - sum(space.counts)
    return np.abs(actions[:, :numbers]) >= _AT_A_BOUND if numbers else None


def _is_numbers(spaces: Spaces, leaf: Leaf) -> bool:
    """What several agents observe is padded to one size, so its entries are not the user's."""
    return leaf.dtype == "float32" and not (spaces.is_mask(leaf) or spaces.agents)
