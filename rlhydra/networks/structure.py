"""What an agent holds: the one list that warm starts, `check` and the compiler's choice read.

A network is another's target if `make_target` or `follow` says so, and for no other reason.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import tensorflow as tf
from tensorflow.python.util import nest
from tf_agents.policies import TFPolicy

from rlhydra.backend.tracing import is_always_one
from rlhydra.networks.normalization import Normalizer

_OPTIMIZERS = (
    tf.keras.optimizers.legacy.Optimizer,
    tf.keras.optimizers.Optimizer,
    tf.compat.v1.train.Optimizer,
)
# Not an attribute of the target, or TensorFlow would count the source's weights among its own.
_SOURCES: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def declare_target(target: Any, source: Any) -> None:
    """A network that is now and then set back to its own target stays the one that learns."""
    if source_of(source) is not target:
        _SOURCES.setdefault(target, source)


def source_of(network: Any) -> Any | None:
    """The network that this one is the target of."""
    return _SOURCES.get(network)


def follow(targets: Sequence[Any], sources: Sequence[Any], tau: float) -> None:
    """Polyak averaging: moves each target network by the share `tau` towards its source."""
    for target, source in zip(targets, sources, strict=True):
        declare_target(target, source)

    def move(_: tf.distribute.Strategy) -> None:
        pairs = {  # each once, though networks may share an encoder
            id(old): (old, new)
            for target, source in zip(targets, sources, strict=True)
            for old, new in zip(target.variables, source.variables, strict=True)
        }
        for old, new in pairs.values():
            whole = is_always_one(tau) or not old.dtype.is_floating  # a layer may count its steps
            old.assign(new if whole else old + tau * (new - old), read_value=False)

    tf.distribute.get_replica_context().merge_call(move)


class Structure:
    """The networks and trainable variables among an agent's attributes.

    `targets` are those that `make_target` made or `follow` moves. The others are `parts`, under the
    attribute's name. A part is frozen if it has `trainable = False`, and is otherwise learned.
    """

    def __init__(self, agent: tf.Module) -> None:
        self.parts: dict[str, list[Any]] = {}
        self.targets: list[Any] = []
        first = {"actor": getattr(agent, "actor", None), "critic": getattr(agent, "critics", None)}
        seen, listed = {id(agent)}, set[int]()
        for name, value in [*first.items(), *attributes_of(agent)]:
            for holder in _holders(value, seen):
                if _is_target(holder):
                    self.targets.append(holder)
                elif not listed.issuperset(own := list(map(id, variables_of(holder)))):
                    self.parts.setdefault(name.lstrip("_"), []).append(holder)
                    listed.update(own)

    def learned(self) -> dict[str, list[tf.Variable]]:
        """Each part's trainable weights. One that parts share is listed with the first."""
        learned: dict[str, list[tf.Variable]] = {}
        listed: set[int] = set()
        for name, part in self.parts.items():
            for weight in trainable(part):
                if id(weight) not in listed:
                    listed.add(id(weight))
                    learned.setdefault(name, []).append(weight)
        return learned

    def renew_targets(self) -> None:
        for target in self.targets:
            sources = variables_of(source_of(target))
            for old, new in zip(variables_of(target), sources, strict=True):
                old.assign(new)


def optimizers_of(holder: Any) -> dict[str, Any]:
    """Among its attributes, by their names without that word. One that has no other is `all`."""
    found: dict[str, Any] = {}
    for name, value in attributes_of(holder):
        stem = re.sub(r"_?optimi[sz]ers?$", "", name.lstrip("_")) or "all"
        for path, leaf in nest.flatten_with_tuple_paths(value):
            if isinstance(leaf, _OPTIMIZERS) and all(leaf is not one for one in found.values()):
                key = "_".join([stem, *map(str, path)])
                found[f"{name}{len(found)}" if key in found else key] = leaf
    return found


def attributes_of(module: Any) -> Iterator[tuple[str, Any]]:
    """Its attributes by name, without TensorFlow's own bookkeeping."""
    return ((name, value) for name, value in vars(module).items() if not name.startswith("_self_"))


def variables_of(holder: Any) -> list[tf.Variable]:
    return [holder] if isinstance(holder, tf.Variable) else list(holder.variables)


def trainable(modules: Sequence[Any]) -> list[tf.Variable]:
    """Each once, though networks may share some. A module may also be a single variable."""
    own = ([m] if isinstance(m, tf.Variable) else m.trainable_variables for m in modules)
    return list({id(variable): variable for some in own for variable in some}.values())


def _is_target(value: Any) -> bool:
    return isinstance(value, tf.Module) and source_of(value) is not None


def _holders(value: Any, seen: set[int]) -> Iterator[Any]:
    for leaf in tf.nest.flatten(value):
        if id(leaf) in seen or isinstance(leaf, TFPolicy | Normalizer):
            continue
        seen.add(id(leaf))
        if isinstance(leaf, tf.keras.layers.Layer):
            yield from [leaf] if leaf.built else []
        elif _is_target(leaf) or (isinstance(leaf, tf.Variable) and leaf.trainable):
            yield leaf
        elif isinstance(leaf, tf.Module):
            yield from _holders([inner for _, inner in attributes_of(leaf)], seen)
