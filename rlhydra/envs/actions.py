"""Action spaces: everything that depends on the kind of action.

Agents act in their own units, which are [-1, 1] on every axis or an index from 0. An action space
converts between those and the environment's. Actions always have a leading axis of rows.
"""

import functools
from typing import Any, ClassVar, NamedTuple

import gymnasium
import msgspec
import numpy as np

from rlhydra.errors import ConfigError


class Bounds(NamedTuple):
    """One action's spec, as plain data."""

    shape: tuple[int, ...]
    dtype: str
    low: Any
    high: Any


class Continuous(msgspec.Struct, frozen=True, dict=True, tag="continuous"):
    kind: ClassVar[str] = "continuous"
    head: ClassVar[str] = "gaussian"  # of a stochastic policy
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

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.uniform(-1, 1, (count, self.size)).astype(np.float32)

    def clip(self, actions: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(actions, -1), 1)

    def with_noise(self, actions: np.ndarray, std: float, rng: np.random.Generator) -> np.ndarray:
        return actions + rng.normal(0, std, actions.shape)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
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

    def _stretched(self, actions: Any) -> Any:
        low, high = self.bounds
        return actions * ((high - low) / 2) + (high + low) / 2


class Discrete(msgspec.Struct, frozen=True, tag="discrete"):
    kind: ClassVar[str] = "discrete"
    head: ClassVar[str] = "categorical"
    rounding_scale: ClassVar[int] = 0
    count: int
    start: int

    @property
    def size(self) -> int:
        return self.count

    @property
    def spec(self) -> Bounds:
        return Bounds((), "int32", 0, self.count - 1)

    def env_spec(self, widest: str = "float64") -> Bounds:
        return Bounds((), "int64", self.start, self.start + self.count - 1)

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(self.count, size=count, dtype=np.int32)

    def clip(self, actions: np.ndarray) -> np.ndarray:
        return actions

    def with_noise(self, actions: np.ndarray, std: float, rng: np.random.Generator) -> np.ndarray:
        raise ConfigError("--recipe: Gaussian noise needs continuous actions")

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        return actions.astype(np.int64) + self.start

    def to_env_in_graph(self, actions: Any, widest: str) -> Any:
        import tensorflow as tf

        return tf.cast(actions, tf.int64) + self.start

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        return actions - self.start


ActionSpace = Continuous | Discrete


def from_gymnasium(space: gymnasium.Space) -> ActionSpace:
    if isinstance(space, gymnasium.spaces.Discrete):
        return Discrete(int(space.n), int(space.start))
    if not isinstance(space, gymnasium.spaces.Box) or space.low.dtype.kind != "f":
        raise ConfigError(f"env: no agent can act in {space}; use a Box of floats or a Discrete")
    if not space.is_bounded():
        raise ConfigError(f"env: actions need finite bounds, but the space is {space}")
    low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
    return Continuous(space.shape, space.low.dtype.name, low, high)


def from_spec(spec: Any) -> ActionSpace:
    """The space in which an agent with this action spec acts."""
    if spec.dtype.is_integer:
        return Discrete(int(spec.maximum) + 1, 0)
    size = spec.shape[0]
    return Continuous((size,), "float32", (-1.0,) * size, (1.0,) * size)
