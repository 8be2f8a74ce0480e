"""Makes sure that what a user's subclass overrides is called and gives the right shape."""

import difflib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from rlhydra.agents.base import Agent, value_shape
from rlhydra.config.hooks import called_by_name, methods, misspelt_hook, users_classes
from rlhydra.errors import ConfigError
from rlhydra.networks.structure import Structure, source_of, variables_of

# Of all built-in agents. Constructors call the first, and tracing calls the others.
_MADE = {"make_actor": "actor", "make_critic": "critics", "make_value": "value"}
BUILDING = (*_MADE, "critic_plan", "make_collect_policy")
STEPWISE = (
    *("td_target", "next_value", "q_values", "rewards", "advantages"),
    *("critic_losses", "actor_losses", "value_losses", "vae_losses"),
)
TRACED = (
    *STEPWISE,
    *("update", "fit_critics", "fit_actor", "estimates", "pretrain"),
    *("preprocess_sequence", "_preprocess_sequence"),
)
_STOCK_LOSSES = (
    *("critic_loss", "actor_loss", "alpha_loss", "get_loss", "policy_gradient_loss"),
    *("value_estimation_loss", "entropy_regularization_loss"),
)
_VALUES = (
    "test_policies",
    "fresh_batches",
    "pretraining_updates",
    "needs_next_action",
    "valued_extras",
)
_ADVICE = {
    "rewards": "For a bonus, set batch.reward in update, before super().update(batch, step).",
    "preprocess_sequence": "It is for agents that learn from rollouts.",
    "pretrain": "It needs a dataset and pretraining_updates.",
}


def check_overrides(agent: Agent) -> None:
    """What can be told as soon as it is built."""
    kind = type(agent)
    if not (users := users_classes(kind)):
        return
    ours = _our_methods(kind)
    hooks = {name for name in ours if name[0] != "_"} | {"preprocess_sequence", "_train"}
    foreign = {*BUILDING, *(_STOCK_LOSSES if kind._train is Agent._train else ())}
    if problem := misspelt_hook(kind, hooks | set(TRACED), foreign.__contains__, hooks):
        raise ConfigError(problem)
    for name in {*vars(agent), *(name for base in users for name in vars(base))} - set(_VALUES):
        close = difflib.get_close_matches(name, _VALUES, 1, cutoff=0.85)
        if close and name[0] != "_" and not getattr(agent, close[0], True):
            raise ConfigError(f"{kind.__name__}.{name} has no effect; did you mean {close[0]}?")
    if ours.intersection(BUILDING):
        _require_networks_as_built(agent)
    for hook in _overridden(kind) & ours & _MADE.keys():
        for network in tf.nest.flatten(getattr(agent, _MADE[hook])):
            if getattr(network, "side", None) is None:
                raise ConfigError(
                    f"{kind.__name__}.{hook} must return a head that is made from its `plan`, or "
                    "the network keys and normalisation would have no effect. To change the plan, "
                    "use dataclasses.replace(plan, hidden=...)."
                )


@contextmanager
def naming_made_networks(kind: Any) -> Iterator[None]:
    """A head of the wrong kind fails deep in our code, where nothing points to the user's hook."""
    try:
        yield
    except (AttributeError, NotImplementedError, TypeError, ValueError) as error:
        if "symbolic" in str(error).lower():
            error.add_note(
                "An update is traced, and has no values. train.compiler=eager gives them."
            )
        for hook in sorted(_overridden(kind) & _MADE.keys()) if isinstance(kind, type) else ():
            ours = (
                vars(base).get(hook) for base in kind.__mro__ if base not in users_classes(kind)
            )
            if usual := next(filter(None, ours), None):
                error.add_note(
                    f"Does {kind.__name__}.{hook} return a head that fits? {usual.__doc__}"
                )
        raise


class WatchedHooks:
    """Make it before the agent is traced, and call `require_called` afterwards."""

    def __init__(self, agent: Agent) -> None:
        kind = self._kind = type(agent)
        own = _overridden(kind) & set(TRACED)
        # If the user's other code names it, that code decides when it is needed.
        self._uncalled = own - called_by_name(kind)
        self._vectors = bool(value_shape(tf.nest.flatten(getattr(agent, "critics", ()))))
        for name in own:
            if next(base for base in kind.__mro__ if name in vars(base)) not in users_classes(kind):
                raise ConfigError(
                    f"{kind.__name__}.{name} would never be called, since the agent's own comes "
                    "first. Put the class that has it before the agent among the bases."
                )
            stepwise = name in STEPWISE and name in _our_methods(kind)
            setattr(agent, name, self._watched(getattr(agent, name), name, stepwise))

    def require_called(self) -> None:
        for name in sorted(self._uncalled):
            raise ConfigError(
                f"{self._kind.__name__}.{name} would never be called in this run. "
                + _ADVICE.get(name, "The agent's update does not use it.")
            )

    def _watched(self, method: Any, name: str, stepwise: bool) -> Any:
        def watched(*arguments: Any, **keys: Any) -> Any:
            self._uncalled.discard(name)
            result = method(*arguments, **keys)
            if stepwise:
                is_vector = self._vectors and name in ("td_target", "q_values")
                _require_value_for_each_step(result, f"{self._kind.__name__}.{name}", is_vector)
            return result

        return watched


def _overridden(kind: type) -> set[str]:
    return {name for base in users_classes(kind) for name in methods(base)}


def _our_methods(kind: type) -> set[str]:
    ours = (base for base in kind.__mro__ if base.__module__.startswith("rlhydra."))
    return {name for base in ours for name in methods(base)}


def _require_value_for_each_step(result: Any, label: str, is_vector: bool) -> None:
    """A sum or a column in its place would scale or broadcast in silence."""
    listed = label.endswith(".q_values")
    parts = result if isinstance(result, list | tuple) else [result]
    flat = all(tf.is_tensor(part) and part.shape.rank == 1 + is_vector for part in parts)
    if not flat or listed != (parts is result):
        found = tf.nest.map_structure(lambda part: str(getattr(part, "shape", part)), result)
        shape = "[N, size]" if is_vector else "[N]"
        wanted = f"a list with one tensor of {shape} for each critic" if listed else shape
        raise ConfigError(f"{label} must give one value for each step, as {wanted}, not {found}")


def _require_networks_as_built(agent: Agent) -> None:
    """A policy or a target would go on with a network that has been replaced."""
    structure = Structure(agent)
    holders = [*structure.targets, *(h for part in structure.parts.values() for h in part)]
    held = {id(variable) for holder in holders for variable in variables_of(holder)}
    users: list[Any] = [agent.policy, agent.collect_policy, *map(source_of, structure.targets)]
    if any(v.trainable and id(v) not in held for user in users for v in user.trainable_variables):
        raise ConfigError(
            f"{type(agent).__name__} has replaced a network that a policy or a target still uses. "
            "Override make_actor or make_critic instead."
        )
