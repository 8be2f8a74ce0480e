"""Packs named arrays into rows of bytes, so that a batch is one gather or one Reverb column."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf


class RowFormat:
    def __init__(self, columns: Mapping[str, tf.TensorSpec]) -> None:
        self._columns = dict(columns)
        self._record = np.dtype(
            [(name, spec.dtype.as_numpy_dtype, tuple(spec.shape)) for name, spec in columns.items()]
        )
        self.width = self._record.itemsize

    def pack(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        records = np.empty(len(next(iter(values.values()))), self._record)
        for name in self._columns:
            records[name] = values[name]
        return records.view(np.uint8).reshape(len(records), self.width)

    def unpack(self, rows: tf.Tensor) -> dict[str, tf.Tensor]:
        """In the graph."""
        outer = [rows.shape[0] or -1]
        widths = [self._record[name].itemsize for name in self._columns]
        values = {}
        for (name, spec), part in zip(
            self._columns.items(), tf.split(rows, widths, -1), strict=True
        ):
            shape = outer + spec.shape.as_list()
            if spec.dtype == tf.uint8:
                values[name] = tf.reshape(part, shape)
            else:
                values[name] = tf.bitcast(tf.reshape(part, [*shape, spec.dtype.size]), spec.dtype)
        return values
