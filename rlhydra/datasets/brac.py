"""BRAC's datasets: a TensorFlow checkpoint of a ring of transitions."""

import math
from pathlib import Path

import numpy as np

from rlhydra.backend.startup import set_variables
from rlhydra.config.schema import Dataset
from rlhydra.datasets.d4rl import flat_table
from rlhydra.datasets.table import DatasetError, Table, require_free_memory
from rlhydra.system.files import plain_name
from rlhydra.system.streams import quiet_imports

_COLUMNS = ("s1", "s2", "a1", "reward", "discount")
_COUNTERS = ("current_size", "current_idx")


def read_brac(prefix: Path, settings: Dataset, time_limit: int | None) -> Table:
    with plain_name(prefix.parent) as folder:
        arrays = _read(prefix, str(folder / prefix.name))
    return flat_table(prefix, arrays.items(), settings, time_limit)


def _read(prefix: Path, plain_prefix: str) -> dict[str, np.ndarray]:
    set_variables()
    with quiet_imports():
        import tensorflow as tf

    keys = {name: f"data/_{name}/.ATTRIBUTES/VARIABLE_VALUE" for name in _COLUMNS + _COUNTERS}
    try:
        reader = tf.train.load_checkpoint(plain_prefix)
        shapes = reader.get_variable_to_shape_map()
        if missing := [f"_{name}" for name, key in keys.items() if key not in shapes]:
            raise DatasetError(prefix, f"lacks {', '.join(missing)}")
        require_free_memory(prefix, sum(4 * math.prod(shapes[key]) for key in keys.values()))
        size, position = (int(reader.get_tensor(keys[name])) for name in _COUNTERS)
        lengths = {f"_{name}": shapes[keys[name]][0] for name in _COLUMNS}
        if len(set(lengths.values())) > 1 or size > min(lengths.values()):
            raise DatasetError(prefix, f"has unequal lengths: {lengths} for {size} rows")
        if size < 1:
            raise DatasetError(prefix, "holds no transitions")
        now, then, action, reward, discount = (
            _oldest_first(reader.get_tensor(keys[name])[:size], position) for name in _COLUMNS
        )
    except (tf.errors.OpError, RuntimeError, IndexError) as error:
        raise DatasetError(prefix, f"is damaged or truncated ({error})") from None
    if len(odd := np.flatnonzero((discount != 0) & (discount != 1))):
        raise DatasetError(
            prefix, f"_discount must be 0 or 1, but row {odd[0]} is {discount[odd[0]]}"
        )
    arrays = {"observations": now, "next_observations": then, "actions": action}
    return arrays | {"rewards": reward, "terminals": discount == 0}


def _oldest_first(column: np.ndarray, position: int) -> np.ndarray:
    column = column.astype(np.float32, copy=False)
    return np.roll(column, -position, 0) if 0 < position < len(column) else column
