"""Action spaces: everything that depends on the kind of action.

Agents act in their own units, which are [-1, 1] on every axis or an index from 0. An action space
converts between those and the environment's. Actions always have a leading axis of rows.
"""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import gymnasium
import msgspec
import numpy as np

from rlhydra.envs.portable.factory import WIDEST_BOUND, has_usable_bounds
from rlhydra.envs.portable.nests import Place, nested, parts_of
from rlhydra.errors import ConfigError

_LOWEST, _HIGHEST = np.array(-1, np.float32), np.array(1, np.float32)  # quicker than plain numbers
Mask = np.ndarray | None  # [N, choices], those of all discrete parts in a row


class Bounds(NamedTuple):
    """One action's spec, as plain data."""

    shape: tuple[int, ...]
    dtype: str
    low: Any
    high: Any


class Continuous(msgspec.Struct, frozen=True, dict=True, tag="continuous"):
    kind: ClassVar[str] = "continuous"
    head: ClassVar[str] = "gaussian"  # of a stochastic policy
    counts: ClassVar[tuple[int, ...]] = ()  # of the choices in each discrete part
    paths: ClassVar[tuple[Place, ...]] = ((),)  # of the arrays in an environment's action
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    @functools.cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.low), np.array(self.high)

    @property
    def size(self) -> int:
        """How many outputs of a network describe an action."""
        return len(self.low)

    @property
    def spec(self) -> Bounds:
        return Bounds((self.size,), "float32", -1.0, 1.0)

    def env_spec(self, widest: str = "float64") -> Bounds:
        dtype = min(self.dtype, widest, key=lambda name: np.dtype(name).itemsize)
        low, high = (bound.reshape(self.shape) for bound in self.bounds)
        return Bounds(self.shape, dtype, low, high)

    @property
    def rounding_scale(self) -> Any:
        """By how much `to_env` enlarges a rounding error; at least 1."""
        low, high = self.bounds
        return np.maximum(1, (high - low) / 2).reshape(self.shape)

    def sample(self, rng: np.random.Generator, count: int, allowed: Mask = None) -> np.ndarray:
        return rng.uniform(-1, 1, (count, self.size)).astype(np.float32)

    def clip(self, actions: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(actions, _LOWEST), _HIGHEST)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        if self._is_as_the_agents:
            return self.clip(actions).astype(self.dtype, copy=False)
        low, high = self.bounds
        bounded = np.minimum(np.maximum(self._stretched(actions), low), high)
        return bounded.astype(self.dtype).reshape(len(actions), *self.shape)

    def to_env_in_graph(self, actions: Any, widest: str) -> Any:
        """Computes in the type `widest`, and leaves clipping to the caller."""
        import tensorflow as tf

        scaled = tf.cast(self._stretched(tf.cast(actions, widest)), self.env_spec(widest).dtype)
        return tf.reshape(scaled, [-1, *self.shape])

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """For flat actions. An axis without any range gives 0."""
        low, high = self.bounds
        half_range = np.where(high > low, (high - low) / 2, np.inf)
        return np.clip((actions - (high + low) / 2) / half_range, -1, 1)

    @functools.cached_property
    def _is_as_the_agents(self) -> bool:
        return len(self.shape) == 1 and {*self.low} == {-1} and {*self.high} == {1}

    def _stretched(self, actions: Any) -> Any:
        half_range, middle = self._scaling
        return actions * half_range + middle

    @functools.cached_property
    def _scaling(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.bounds
        return (high - low) / 2, (high + low) / 2


class Discrete(msgspec.Struct, frozen=True, tag="discrete"):
    kind: ClassVar[str] = "discrete"
    head: ClassVar[str] = "categorical"
    rounding_scale: ClassVar[int] = 0
    paths: ClassVar[tuple[Place, ...]] = ((),)
    count: int
    start: int

    @property
    def counts(self) -> tuple[int, ...]:
        return (self.count,)

    @property
    def size(self) -> int:
        return self.count

    @property
    def spec(self) -> Bounds:
        return Bounds((), "int32", 0, self.count - 1)

    def env_spec(self, widest: str = "float64") -> Bounds:
        return Bounds((), "int64", self.start, self.start + self.count - 1)

    def sample(self, rng: np.random.Generator, count: int, allowed: Mask = None) -> np.ndarray:
        if allowed is None:
            return rng.integers(self.count, size=count, dtype=np.int32)
        return (rng.random(allowed.shape) + allowed).argmax(1).astype(np.int32)

    def clip(self, actions: np.ndarray) -> np.ndarray:
        return actions

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        return actions.astype(np.int64) + self.start

    def to_env_in_graph(self, actions: Any, widest: str) -> Any:
        import tensorflow as tf

        return tf.cast(actions, tf.int64) + self.start

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        return actions - self.start


class Choices(msgspec.Struct, frozen=True, tag="choices"):
    """An array of integers within a `Composite`."""

    shape: tuple[int, ...]
    dtype: str
    counts: tuple[int, ...]
    starts: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.counts)

    def env_spec(self, widest: str) -> Bounds:
        first, last = np.array(self.starts), np.add(self.starts, self.counts) - 1
        return Bounds(self.shape, "int64", first.reshape(self.shape), last.reshape(self.shape))

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        values = actions.astype(np.int64) + self.starts
        return values.astype(self.dtype).reshape(len(actions), *self.shape)

    def to_env_in_graph(self, actions: Any, widest: str) -> Any:
        import tensorflow as tf

        return tf.reshape(tf.cast(actions, tf.int64) + np.array(self.starts), [-1, *self.shape])


class Composite(msgspec.Struct, frozen=True, dict=True, tag="composite"):
    """MultiDiscrete, MultiBinary, and any Dict or Tuple.

    An agent's action is one row of floats: the continuous parts, and then an index for each choice.
    """

    head: ClassVar[str] = "factored"
    paths: tuple[Place, ...]
    parts: tuple[Continuous | Choices, ...]

    @property
    def kind(self) -> str:
        return "composite" if self.counts else "continuous"

    @functools.cached_property
    def counts(self) -> tuple[int, ...]:
        return tuple(count for part in self.parts for count in part.counts)

    @functools.cached_property
    def numbers(self) -> int:
        """How many continuous axes it has."""
        return sum(part.size for part in self.parts) - len(self.counts)

    @property
    def size(self) -> int:
        return self.numbers + sum(self.counts)

    @property
    def spec(self) -> Bounds:
        low = [-1.0] * self.numbers + [0.0] * len(self.counts)
        high = [1.0] * self.numbers + [count - 1.0 for count in self.counts]
        return Bounds((len(low),), "float32", *((low, high) if self.counts else (-1.0, 1.0)))

    @property
    def rounding_scale(self) -> Any:
        return max(np.max(getattr(part, "rounding_scale", 0)) for part in self.parts)

    def sample(self, rng: np.random.Generator, count: int, allowed: Mask = None) -> np.ndarray:
        scores = rng.random((count, sum(self.counts))) + (0 if allowed is None else allowed)
        chosen = [part.argmax(1) for part in by_part(scores, self.counts)]
        return np.column_stack([rng.uniform(-1, 1, (count, self.numbers)), *chosen]).astype("f4")

    def clip(self, actions: np.ndarray) -> np.ndarray:
        return np.clip(actions, *self.spec[2:]).astype(np.float32)

    def to_env(self, actions: np.ndarray) -> Any:
        """Nested actions come as a list, with one for each row."""
        arrays = [part.to_env(actions[:, columns]) for part, columns in self._columns]
        if self.paths == ((),):
            return arrays[0]
        return [nested(self.paths, row) for row in zip(*arrays, strict=True)]

    def to_env_in_graph(self, actions: Any, widest: str) -> Any:
        arrays = [part.to_env_in_graph(actions[:, at], widest) for part, at in self._columns]
        return nested(self.paths, arrays)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        raise ConfigError("dataset: its actions must be one Box or one Discrete")

    @functools.cached_property
    def _columns(self) -> list[tuple[Continuous | Choices, slice]]:
        columns, starts = [], {Continuous: 0, Choices: self.numbers}
        for part in self.parts:
            columns.append((part, slice(starts[type(part)], starts[type(part)] + part.size)))
            starts[type(part)] += part.size
        return columns


ActionSpace = Continuous | Discrete | Composite


def by_part(values: np.ndarray, counts: Sequence[int]) -> list[np.ndarray]:
    """Splits [N, choices] into the discrete parts."""
    return np.split(values, np.cumsum(counts), 1)[:-1]


def from_gymnasium(space: gymnasium.Space) -> ActionSpace:
    if isinstance(space, gymnasium.spaces.Discrete):
        return Discrete(int(space.n), int(space.start))
    paths, parts = zip(*((path, _part(part)) for path, part in parts_of(space)), strict=True)
    return parts[0] if isinstance(space, gymnasium.spaces.Box) else Composite(paths, parts)


def from_spec(spec: Any) -> ActionSpace:
    """The space in which an agent with this action spec acts."""
    if spec.dtype.is_integer:
        return Discrete(int(spec.maximum) + 1, 0)
    low, high = (np.broadcast_to(getattr(spec, n, -1), spec.shape) for n in ("minimum", "maximum"))
    counts = tuple(int(last) + 1 for last in high[low == 0])
    size = len(low) - len(counts)
    numbers = Continuous((size,), "float32", (-1.0,) * size, (1.0,) * size)
    choices = Choices((len(counts),), "int64", counts, (0,) * len(counts))
    return Composite(((0,), (1,)), (numbers, choices)) if counts else numbers


def _part(space: gymnasium.Space) -> Continuous | Choices:
    kinds = gymnasium.spaces
    if isinstance(space, kinds.Discrete | kinds.MultiDiscrete | kinds.MultiBinary):
        counts = 2 if isinstance(space, kinds.MultiBinary) else getattr(space, "nvec", None)
        values = getattr(space, "n", 0) if counts is None else counts, getattr(space, "start", 0)
        shape = space.shape or ()
        flat = (tuple(np.broadcast_to(value, shape).ravel().tolist()) for value in values)
        return Choices(shape, np.dtype(space.dtype).name, *flat)
    if not isinstance(space, kinds.Box) or space.low.dtype.kind != "f":
        raise ConfigError(
            f"env: no agent can act in {space}; use a Box of floats, Discrete, MultiDiscrete or "
            "MultiBinary, or a Dict or Tuple of those"
        )
    if not has_usable_bounds(space):
        raise ConfigError(
            f"env: actions need finite bounds within ±{WIDEST_BOUND:g}, but the space is {space}. "
            "Agents spread their actions over the whole range, so declare the one that matters."
        )
    low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
    return Continuous(space.shape, space.low.dtype.name, low, high)
