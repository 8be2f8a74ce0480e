"""The spaces in which several agents share one network.

    agent          which one it is, as its place among the possible agents
    observation    its own. Arrays whose sizes differ among them are flat, and padded with zeros
    action_mask    its legal actions, if the environment has masks or others have more choices
    state          only for a critic that asks: `state()`, or else all observations in a stack

Unequal actions become the largest `Discrete`, or the longest `Box` within [-1, 1].
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from rlhydra.envs.actions import ActionSpace, Continuous, Discrete, from_gymnasium
from rlhydra.envs.portable.inspection import agents_of, state_space_of
from rlhydra.envs.portable.masks import MASK
from rlhydra.envs.portable.nests import Place
from rlhydra.envs.portable.team_instance import Report
from rlhydra.envs.spaces import AGENT, OWN, STATE, Agents, Leaf, Member, Spaces, leaves_of
from rlhydra.errors import ConfigError


def team_spaces(instance: Any, masks: bool, with_state: bool = False) -> Spaces:
    """Resets the instance. With `masks`, those of the environment are obeyed."""
    declared, in_turns = instance.call(agents_of)
    reports, _ = instance.reset(0, {}, True)
    infos = (Report(*report).info for report in reports)
    in_info = any(isinstance(info, Mapping) and MASK in info for info in infos)
    members = tuple(_member(name, seen, done, masks, in_info) for name, seen, done in declared)
    if len({member.name for member in members}) < len(members):
        raise ConfigError("env: two of its possible_agents have the same name")
    action, own = _shared_action(members), _shared_leaves(members)
    masked = any(one.mask or one.action.counts != action.counts for one in members)
    leaves = [Leaf((MASK,), (sum(action.counts),), "float32")] * masked
    leaves += [Leaf((AGENT,), (), "int32", (0, len(members) - 1)), *own]
    state: Any = None
    if with_state:
        space = instance.call(state_space_of)
        state = "observations" if space is None else "method"
        leaves += _stacked(own, len(members)) if space is None else leaves_of(space, (STATE,))
    agents = Agents(members, in_turns, state)
    return Spaces(tuple(leaves), action, "observation" if masked else None, agents=agents)


def by_shared_path(member: Member) -> dict[Place, Leaf]:
    """What lies beside a mask is often called `observation` already, and then keeps its path."""
    prefix = () if all(leaf.path[:1] == (OWN,) for leaf in member.leaves) else (OWN,)
    return {(*prefix, *leaf.path): leaf for leaf in member.leaves}


def _member(name: str, observations: Any, actions: Any, masks: bool, in_info: bool) -> Member:
    try:
        leaves, action = tuple(leaves_of(observations)), from_gymnasium(actions)
    except ConfigError as error:
        raise ConfigError(f"{error} This is the space of the agent {name}.") from None
    others = tuple(leaf for leaf in leaves if leaf.path[:1] != (MASK,))
    if not (masks and action.counts):
        return Member(name, leaves, action)
    if others == leaves:
        return Member(name, leaves, action, "info" if in_info else None)
    return Member(name, others, action, "observation")


def _shared_action(members: Sequence[Member]) -> ActionSpace:
    first, size = members[0], max(member.action.size for member in members)
    if all(member.action == first.action for member in members):
        return first.action
    for other in members:
        is_plain = isinstance(other.action, Continuous | Discrete)
        if other.action != first.action and not (
            is_plain and type(other.action) is type(first.action)
        ):
            raise _unlike(
                first, other, f"act in {first.action.kind} and {other.action.kind} spaces"
            )
    if isinstance(first.action, Discrete):
        return Discrete(size, 0)
    return Continuous((size,), "float32", (-1.0,) * size, (1.0,) * size)


def _shared_leaves(members: Sequence[Member]) -> list[Leaf]:
    first, *_ = tables = list(map(by_shared_path, members))
    for member, table in zip(members, tables, strict=True):
        if list(table) != list(first):
            raise _unlike(members[0], member, "have observations with other keys")
        for ours, theirs in zip(first.values(), table.values(), strict=True):
            if ours.dtype != theirs.dtype:
                raise _unlike(members[0], member, f"have {ours.name} in different kinds of space")
            if ours.shape != theirs.shape and (ours.is_image or theirs.is_image):
                raise _unlike(members[0], member, f"see images of {ours.shape} and {theirs.shape}")
    return [_widest(path, [table[path] for table in tables]) for path in first]


def _widest(path: Place, leaves: Sequence[Leaf]) -> Leaf:
    """One that can hold each of these."""
    if len(set(leaves)) == 1:
        return replace(leaves[0], path=path)
    size, shapes = max(math.prod(leaf.shape) for leaf in leaves), {leaf.shape for leaf in leaves}
    shape, choices, bounds = shapes.pop() if len(shapes) == 1 else (size,), None, None
    if leaves[0].choices:
        ends = np.array([[padded(np.array(end), size) for end in x.choices or ()] for x in leaves])
        choices = tuple(ends[:, 0].min(0).tolist()), tuple(ends[:, 1].max(0).tolist())
    if all(ranges := [leaf.bounds or () for leaf in leaves]):
        bounds = min(map(min, ranges)), max(map(max, ranges))
    return Leaf(path, shape, leaves[0].dtype, choices, bounds)


def _stacked(leaves: Sequence[Leaf], count: int) -> Iterator[Leaf]:
    for leaf in leaves:
        choices: Any = leaf.choices and tuple(
            tuple(np.tile(end, count).tolist()) for end in leaf.choices
        )
        yield Leaf((STATE, *leaf.path[1:]), (count, *leaf.shape), leaf.dtype, choices, leaf.bounds)


def padded(values: np.ndarray, size: int) -> np.ndarray:
    whole = np.zeros(size, values.dtype)
    whole[: values.size] = values.ravel()
    return whole


def _unlike(one: Member, other: Member, how: str) -> ConfigError:
    return ConfigError(
        f"env: the agents {one.name} and {other.name} cannot share a network, since they {how}. "
        "Agents may differ in the length of a Box or the size of a Discrete; a wrapper in "
        "env.wrappers can make the rest alike."
    )
