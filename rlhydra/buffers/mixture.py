"""Batches from a dataset and from replay at once."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.buffers.base import Arrays, Buffer, Minibatch, batched, pieces, size_in_bytes
from rlhydra.buffers.dataset import DatasetBuffer
from rlhydra.envs.episodes import Segment


class Mixture(Buffer):
    """The replay's batches, in which `share` of the items are replaced by the dataset's.

    With no share, each has its part by its size. While the replay is empty, all are the
    dataset's. Those are drawn uniformly and have a weight of 1, whatever the replay does.
    """

    def __init__(
        self, replay: Buffer, data: DatasetBuffer, share: float | None, n_step: int
    ) -> None:
        self._replay, self._data, self._share, self._n_step = replay, data, share, n_step
        self.columns, self.specs = replay.columns, replay.specs
        self.prioritized = replay.prioritized

    def __len__(self) -> int:
        return len(self._replay) + len(self._data)

    def add(self, segments: Sequence[Segment]) -> None:
        self._replay.add(segments)

    def sample(self, updates: int, rng: np.random.Generator) -> Iterator[Arrays]:
        share = len(self._data) / len(self) if self._share is None else self._share
        batches = self._replay.sample(updates, rng)
        if not len(self._replay):
            share, batches = 1, self._blank(updates)
        for values in batches:
            # Evenly spread, so that replicas and hindsight's leading items all get their part.
            count, items = values["reward"].shape
            marks = np.floor(share * np.arange(items + 1) + rng.random((count, 1)))
            self._logged = logged = np.diff(marks) > 0
            places = rng.integers(len(self._data), size=logged.sum())
            found = self._data.transitions(places, self._n_step) | {"weights": np.ones(len(places))}
            for name, array in values.items():
                array[logged] = found[name]
            yield values

    def batch(self, values: Mapping[str, tf.Tensor]) -> Minibatch:
        return self._replay.batch(values)

    def observations(self) -> Iterator[Any]:
        return self._data.observations()

    def rewards(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return self._data.rewards()

    def reprioritize(self, errors: np.ndarray) -> None:
        if not self._logged.all():
            self._replay.reprioritize(np.where(self._logged, np.nan, errors))

    def save(self, folder: Path) -> None:
        self._replay.save(folder)

    def saved_in(self, folder: Path) -> None:
        self._replay.saved_in(folder)

    def load(self, folder: Path) -> None:
        self._replay.load(folder)

    def close(self) -> None:
        self._replay.close()

    def _blank(self, updates: int) -> Iterator[Arrays]:
        for piece in pieces(updates, size_in_bytes(self.specs)):
            specs = batched(self.specs, piece.stop - piece.start).items()
            yield {name: np.zeros(spec.shape, spec.dtype.as_numpy_dtype) for name, spec in specs}
