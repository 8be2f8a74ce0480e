"""An environment's spaces as plain data, and conversions between its values and an agent's.

Between the environment and the agent an observation is a flat list of arrays, its leaves.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import gymnasium
import msgspec
import numpy as np
from msgspec.structs import replace

from rlhydra.envs.actions import ActionSpace, from_gymnasium
from rlhydra.envs.portable.inspection import spaces_of
from rlhydra.envs.portable.masks import MASK, MaskApart
from rlhydra.envs.portable.nests import identifiers, nested, parts_of
from rlhydra.errors import ConfigError, EnvError

AGENT, OWN, STATE = "agent", "observation", "state"  # the keys of what several agents observe
_SMALLEST_IMAGE = 5  # pixels on each side; a smaller uint8 array is taken as numbers
_Integers = int | tuple[int, ...]


class Leaf(msgspec.Struct, frozen=True, omit_defaults=True):
    path: tuple[str | int, ...]  # keys of Dict spaces and positions in Tuple spaces
    shape: tuple[int, ...]
    dtype: str  # float32; uint8 where the space is; int32 for Discrete and MultiDiscrete
    choices: tuple[_Integers, _Integers] | None = None  # their first and last values, flat
    bounds: tuple[int, int] | None = None  # of bytes, unless they are 0 and 255

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def is_image(self) -> bool:
        return self.dtype == "uint8" and image_axes(self.shape) is not None

    def view(self, observation: Any) -> np.ndarray:
        """Its values, checked. They may be the environment's own array."""
        try:
            for key in self.path:
                observation = observation[key]
            array = np.asarray(observation, self.dtype)
        except (LookupError, TypeError, ValueError) as error:
            raise EnvError(f"{self.name} does not fit its space: {error!r}") from None
        if array.shape != self.shape:
            raise EnvError(f"{self.name} has shape {array.shape}, but its space says {self.shape}")
        if self.dtype != "float32" and getattr(observation, "dtype", None) != array.dtype:
            self._check_cast(np.asarray(observation), array)
        if self.choices:
            values = array.reshape(-1, np.size(self.choices[0]))  # a batch has several rows
            if ((values < self.choices[0]) | (values > self.choices[1])).any():
                raise EnvError(f"{self.name} is {array}, outside its space's {self.choices}")
        return array

    def exact(self, observation: Any) -> np.ndarray:
        """A copy of the values that `view` has accepted, before they are rounded."""
        return np.array(functools.reduce(operator.getitem, self.path, observation), float)

    def _check_cast(self, given: np.ndarray, cast: np.ndarray) -> None:
        """Bytes may lose a fraction, as after resizing, unless fractions are all that there is."""
        lost = np.abs(given.astype(float) - cast).max(initial=0)
        if lost and not (self.dtype == "uint8" and lost < 1 and given.max() > 1):
            raise EnvError(
                f"{self.name} holds {given.dtype} values from {given.min():g} to {given.max():g}, "
                f"which its space's {'uint8' if self.dtype == 'uint8' else 'integers'} cannot "
                "hold. Declare a Box of floats, or return what the space says."
            )


def image_axes(
    shape: Sequence[int], layout: str | None = None, squarest: bool = True
) -> tuple[int, int] | None:
    """Which axes of a uint8 array are height and width. The others are channels or frames."""
    if len(shape) not in (2, 3, 4):
        return None
    sides = [sorted(shape[axis : axis + 2]) for axis in range(len(shape) - 1)]
    # The neighbours with the longest shorter side; of several, the squarest or else the first.
    at = sides.index(max(sides, key=lambda pair: (pair[0], -pair[1] * squarest)))
    if sides[at][0] < _SMALLEST_IMAGE:
        return None
    if layout:
        at = len(shape) - 2 if layout == "channels_first" else max(0, len(shape) - 3)
    return at, at + 1


class Member(msgspec.Struct, frozen=True, omit_defaults=True):
    """One agent of a PettingZoo environment. Its leaves are without a mask that is obeyed."""

    name: str
    leaves: tuple[Leaf, ...]
    action: ActionSpace
    mask: Literal["observation", "info"] | None = None


class Agents(msgspec.Struct, frozen=True, omit_defaults=True):
    members: tuple[Member, ...]
    in_turns: bool
    state: Literal["method", "observations"] | None = None  # where a critic's comes from


class Spaces(msgspec.Struct, frozen=True, omit_defaults=True):
    """`mask` says where the environment has an action mask that is obeyed.

    One from outside the observation joins it, as {"action_mask": ..., "observation": ...}.
    `extras` has the shape of each key of `env.extras`. Their type is float32.
    With several `agents`, the leaves and the action are those that they share; see team.py.
    """

    leaves: tuple[Leaf, ...]
    action: ActionSpace
    mask: Literal["observation", "info", "method"] | None = None
    extras: dict[str, tuple[int, ...]] = {}
    agents: Agents | None = None

    @classmethod
    def of(cls, instance: Any) -> "Spaces":
        return cls.between(*instance.call(spaces_of))

    @classmethod
    def between(cls, observations: gymnasium.Space, actions: gymnasium.Space) -> "Spaces":
        return cls(tuple(leaves_of(observations)), from_gymnasium(actions))

    def with_mask(self, source: Literal["observation", "info", "method"]) -> "Spaces":
        if source == "observation":
            leaves = [
                Leaf(x.path, x.shape, "float32") if x.path[:1] == (MASK,) else x
                for x in self.leaves
            ]
        else:
            leaves = [Leaf((MASK,), (sum(self.action.counts),), "float32")]
            leaves += [replace(leaf, path=("observation", *leaf.path)) for leaf in self.leaves]
        return replace(self, leaves=tuple(leaves), mask=source)

    def seen_by(self, side: str, keys: Sequence[str] | None) -> "Spaces":
        """With only the leaves under these keys of a `Dict`, and the mask. a.b is b within a."""
        if self.agents:  # each knows who it is, and sees the state only if that is named
            keys = [AGENT, *(keys or [OWN])]
        if keys is None:
            return self
        names: dict[Leaf, list[str]] = {}
        for leaf in self.leaves:
            path = leaf.path[self.mask_is_apart and not self.is_mask(leaf) :]
            inside = [str(key) for key in itertools.takewhile(lambda k: isinstance(k, str), path)]
            names[leaf] = [".".join(inside[: depth + 1]) for depth in range(len(inside))]
        known = dict.fromkeys(n for leaf in names if not self.is_mask(leaf) for n in names[leaf])
        if unknown := [key for key in keys if key not in (*known, *[MASK] * bool(self.mask))]:
            has = f"its keys are {', '.join(known)}" if known else "it is no Dict"
            has += ". agent=mappo is for several agents" * (STATE in unknown)
            raise ConfigError(
                f"network.{side}.observes: the observation has no {unknown[0]}; {has}"
            )
        seen = (leaf for leaf in names if self.is_mask(leaf) or set(keys) & set(names[leaf]))
        return replace(self, leaves=tuple(seen))

    def fits(self, other: "Spaces") -> bool:
        """Whether a policy for these serves the other. Older policies know no bounds."""
        ours, theirs = ({replace(x, bounds=None) for x in s.leaves} for s in (self, other))
        members = [s.agents and s.agents.members for s in (self, other)]
        return ours <= theirs and self.action == other.action and members[0] == members[1]

    @property
    def width(self) -> int:
        """How many rows of a batch one environment takes."""
        return len(self.agents.members) if self.agents else 1

    @property
    def actions_per_step(self) -> int:
        """At most."""
        return 1 if self.agents and self.agents.in_turns else self.width

    @property
    def mask_is_apart(self) -> bool:
        """Whether the environment gives it outside the observation."""
        return self.mask in ("info", "method")

    @property
    def mask_apart(self) -> MaskApart | None:
        """What an instance must know to add it."""
        return MaskApart(str(self.mask), sum(self.action.counts)) if self.mask_is_apart else None

    def is_mask(self, leaf: Leaf) -> bool:
        return self.mask is not None and leaf.path[:1] == (MASK,)

    def allowed(self, arrays: Sequence[np.ndarray]) -> np.ndarray | None:
        """From a batch of each leaf: [N, choices], those of all discrete parts in a row."""
        pairs = zip(self.leaves, arrays, strict=True)
        parts = [array.reshape(len(array), -1) for leaf, array in pairs if self.is_mask(leaf)]
        return np.concatenate(parts, 1) != 0 if parts else None

    @property
    def observation_bytes(self) -> int:
        return sum(math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize for leaf in self.leaves)

    @property
    def action_bytes(self) -> int:
        return math.prod(self.action.spec.shape) * np.dtype(self.action.spec.dtype).itemsize

    @property
    def extras_bytes(self) -> int:
        return 4 * sum(map(math.prod, self.extras.values()))

    @property
    def input_names(self) -> list[str]:
        """Of the leaves, as identifiers for an export's signature."""
        return identifiers("observation", [leaf.path for leaf in self.leaves])

    def split(self, observation: Any) -> list[np.ndarray]:
        """Copies, since environments may reuse their arrays."""
        return [leaf.view(observation).copy() for leaf in self.leaves]

    def nest(self, values: Sequence[Any]) -> Any:
        """One value per leaf, in the observation's own dicts and tuples."""
        return nested([leaf.path for leaf in self.leaves], values)


def leaves_of(space: gymnasium.Space, path: tuple[str | int, ...] = ()) -> Iterator[Leaf]:
    kinds = gymnasium.spaces
    for inner, part in parts_of(space, path):
        if isinstance(part, kinds.Box) and part.dtype == np.uint8:
            bounds = int(part.low.min(initial=255)), int(part.high.max(initial=0))
            yield Leaf(inner, part.shape, "uint8", bounds=None if bounds == (0, 255) else bounds)
        elif isinstance(part, kinds.Box | kinds.MultiBinary):
            yield Leaf(inner, part.shape, "float32")
        elif isinstance(part, kinds.Discrete):
            yield Leaf(inner, (), "int32", (int(part.start), int(part.start + part.n) - 1))
        elif isinstance(part, kinds.MultiDiscrete):
            first, last = (
                tuple(x.ravel().tolist()) for x in (part.start, part.start + part.nvec - 1)
            )
            yield Leaf(inner, part.shape, "int32", (first, last))
        else:
            mission = type(part).__name__ == "MissionSpace"
            raise ConfigError(
                f"env: no agent can observe {type(part).__name__ if mission else part}. All of "
                "them take Box, Discrete, MultiDiscrete and MultiBinary, in any nesting of Dict "
                "and Tuple; "
                + (
                    "env=minigrid leaves the mission out."
                    if mission
                    else "env.wrappers can convert it."
                )
            )
