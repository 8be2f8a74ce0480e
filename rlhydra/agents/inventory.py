"""The networks and learned numbers that an agent holds, and which networks are others' targets."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import TFPolicy

from rlhydra.agents.base import Agent, attributes_of
from rlhydra.networks.normalization import Normalizer


class Inventory:
    """Take it before the agent has learned: a target is known by starting as a copy.

    `parts` has the names of `Agent.parts`, and also networks that never learn, such as RND's.
    """

    def __init__(self, agent: Agent) -> None:
        learned = {id(weight) for part in agent.parts().values() for weight in part}
        named = {"actor": getattr(agent, "actor", None), "critic": getattr(agent, "critics", None)}
        seen = {id(agent)}
        found = [
            (name.lstrip("_"), holder)
            for name, value in [*named.items(), *attributes_of(agent)]
            for holder in _holders(value, seen)
        ]
        learners = [(n, h) for n, h in found if learned & set(map(id, variables_of(h)))]
        self.parts: dict[str, list[Any]] = {}
        self._targets: list[tuple[Any, Any]] = []
        listed: set[int] = set()
        for name, holder in found:
            own = set(map(id, variables_of(holder)))
            if own <= listed or (isinstance(holder, tf.Variable) and not own & learned):
                continue
            twins = [] if own & learned else [h for _, h in learners if _are_equal(h, holder)]
            if twins:
                self._targets.append((holder, twins[0]))
            else:
                self.parts.setdefault(name, []).append(holder)
                listed |= own

    def renew_targets(self) -> None:
        for target, source in self._targets:
            for old, new in zip(target.weights, source.weights, strict=True):
                old.assign(new)


def variables_of(holder: Any) -> list[tf.Variable]:
    return [holder] if isinstance(holder, tf.Variable) else holder.weights


def _are_equal(first: Any, second: Any) -> bool:
    ours, theirs = variables_of(first), variables_of(second)
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def _holders(value: Any, seen: set[int]) -> Iterator[Any]:
    for leaf in tf.nest.flatten(value):
        if id(leaf) in seen or isinstance(leaf, TFPolicy | Normalizer):
            continue
        seen.add(id(leaf))
        if isinstance(leaf, tf.keras.layers.Layer):
            yield from [leaf] if leaf.built else []
        elif isinstance(leaf, tf.Module):
            yield from _holders([inner for _, inner in attributes_of(leaf)], seen)
        elif isinstance(leaf, tf.Variable):
            yield leaf
