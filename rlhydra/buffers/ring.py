"""Rows of bytes in a variable that graphs can read. When it is full, the oldest are replaced."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from rlhydra.errors import RunDirectoryError

_PIECE_BYTES = 1 << 24  # saving and loading never hold a second copy of more than this


class Ring:
    def __init__(self, capacity: int, width: int) -> None:
        self._capacity, self._width = capacity, width
        self.added = 0
        with tf.device("CPU"):
            self._rows = tf.Variable(lambda: tf.zeros((capacity, width), tf.uint8), trainable=False)

    def __len__(self) -> int:
        return min(self.added, self._capacity)

    def add(self, rows: np.ndarray) -> None:
        places = (self.added + np.arange(len(rows))) % self._capacity
        self._write(places[-self._capacity :], rows[-self._capacity :])
        self.added += len(rows)

    def read(self, places: tf.Tensor | np.ndarray) -> tf.Tensor:
        return self._rows.sparse_read(places)

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            file.write(np.array([self.added, self._width], "<i8").tobytes())
            for places in self._pieces():
                file.write(self.read(places).numpy().data)

    def load(self, path: Path) -> None:
        with path.open("rb") as file:
            self.added, width = np.frombuffer(file.read(16), "<i8").tolist()
            if width != self._width:
                raise RunDirectoryError(f"{path} was filled from an environment with other spaces")
            for places in self._pieces():
                rows = np.frombuffer(file.read(len(places) * width), np.uint8)
                self._write(places, rows.reshape(len(places), width))

    def _pieces(self) -> list[np.ndarray]:
        size = max(1, _PIECE_BYTES // self._width)
        return [np.arange(at, min(at + size, len(self))) for at in range(0, len(self), size)]

    def _write(self, places: np.ndarray, rows: np.ndarray) -> None:
        tf.raw_ops.ResourceScatterUpdate(resource=self._rows.handle, indices=places, updates=rows)
