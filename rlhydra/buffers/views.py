"""How an item is read out of a store. An item is known by the number of its first step."""

from typing import Protocol, SupportsFloat

import numpy as np

from rlhydra.buffers.base import NUMBER, Arrays, BufferContext, Columns, Specs, batched
from rlhydra.buffers.store import Store

MIN_PRIORITY = 1e-6  # an item without an error must still be drawn again


class View(Protocol):
    span: int  # the most steps in an item
    specs: Specs  # of one item

    def cut(self, ended: np.ndarray) -> tuple[np.ndarray, int]:
        """Finds the whole items in a stream's steps, given which of those end an episode.

        Returns where the items start, and from where on the steps wait for more.
        """

    def read(self, store: Store, starts: np.ndarray) -> Arrays: ...


class NStep:
    """Transitions that sum k <= n rewards within their episode.

    The discount is gamma^(k-1), or 0 after a termination; agents multiply by gamma once more, as
    TF-Agents' do. So a time limit bootstraps from the true final observation.
    """

    def __init__(self, columns: Columns, n: int = 1, gamma: SupportsFloat = 1.0) -> None:
        self._columns, self._gamma = columns, gamma
        self.span, self.specs = n, columns.stepwise | columns.states

    def cut(self, ended: np.ndarray) -> tuple[np.ndarray, int]:
        used = max(_closed(ended), len(ended) - self.span + 1)
        return np.arange(used), used

    def read(self, store: Store, starts: np.ndarray) -> Arrays:
        last, reward = starts, store.read("reward", starts)
        gamma, further = float(self._gamma), np.zeros_like(starts)
        for offset in range(1, self.span):
            last, goes_on = store.following(last)
            further += goes_on
            reward += goes_on * gamma**offset * store.read("reward", last)
        discount = store.read("discount", last)
        values = {name: store.read(name, last) for name in self._columns.next}
        values["reward"] = reward
        values["discount"] = discount if self.span == 1 else gamma**further * discount
        return values | {name: store.read(name, starts) for name in self.specs.keys() - values}


class Sequences:
    """Pieces of episodes, with the memories that they start from.

    Padding repeats the last real step, and has a `mask` of 0.
    """

    def __init__(self, columns: Columns, length: int) -> None:
        self._columns, self.span = columns, length
        self.specs = batched(columns.stepwise | {"mask": NUMBER}, length) | columns.states

    def cut(self, ended: np.ndarray) -> tuple[np.ndarray, int]:
        stops, closed = np.flatnonzero(ended) + 1, _closed(ended)
        used = closed + (len(ended) - closed) // self.span * self.span
        spans = zip([0, *stops], [*stops, used], strict=True)
        return np.array([at for go, stop in spans for at in range(go, stop, self.span)], int), used

    def read(self, store: Store, starts: np.ndarray) -> Arrays:
        steps = [(starts, np.ones(starts.shape, bool))]
        for _ in range(1, self.span):
            steps.append(store.following(steps[-1][0]))
        numbers, mask = (np.stack(part, -1) for part in zip(*steps, strict=True))
        values = {name: store.read(name, numbers) for name in self._columns.stepwise}
        values |= {name: store.read(name, starts) for name in self._columns.states}
        return values | {"mask": mask.astype(np.float32)}


def view_for(context: BufferContext, columns: Columns, n_step: int = 1) -> View:
    length = context.sequence_length
    return Sequences(columns, length) if length else NStep(columns, n_step, context.gamma)


def update_specs(view: View, items: int | None, weighted: bool = False) -> Specs:
    """Of what `with_weights` makes of one update's items."""
    specs = dict(view.specs)
    if "mask" in specs or weighted:
        specs["weights"] = specs.pop("mask", NUMBER)
    return batched(specs, items)


def with_weights(values: Arrays, present: np.ndarray | None = None) -> Arrays:
    """Padding, and items that are not `present`, get no weight. An update's weights average 1."""
    mask = values.pop("mask", None)
    if present is not None:
        present = present.astype(np.float32)
        mask = present if mask is None else mask * present[..., None]
    if mask is None:
        return values
    return values | {"weights": mask / mask.mean(tuple(range(1, mask.ndim)), keepdims=True)}


def with_importance(values: Arrays, chances: np.ndarray, exponent: float) -> Arrays:
    """Weights that undo the items' unequal `chances`, of which only the ratios matter."""
    # Relative to the batch's largest weight, so that weights only ever scale updates down.
    weights = ((chances.min(-1, keepdims=True) / chances) ** exponent).astype(np.float32)
    if "weights" in values:  # of a sequence's steps
        weights = weights[..., None] * values["weights"]
    return values | {"weights": weights}


def _closed(ended: np.ndarray) -> int:
    """How many of the steps belong to episodes that have ended."""
    return int(np.flatnonzero(ended).max(initial=-1)) + 1
