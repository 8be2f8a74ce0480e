"""Builds the agent that a config names."""

import hashlib
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from hydra.utils import get_object
from msgspec.structs import replace
from tf_agents.agents import TFAgent
from tf_agents.policies import TFPolicy

from rlhydra.agents import MAIN
from rlhydra.agents.base import Agent
from rlhydra.backend.keras_settings import seed_random_layers, seeded_initializers
from rlhydra.building.hooks import check_overrides, naming_made_networks
from rlhydra.building.schedules import Schedules
from rlhydra.config.network_checks import check_sides, takes_networks
from rlhydra.config.parsing import NORMALIZING
from rlhydra.config.schema import Config
from rlhydra.config.secret_references import revealed
from rlhydra.config.signatures import signature
from rlhydra.envs.sides import seen_spaces
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.specs import action_spec, time_step_spec
from rlhydra.errors import ConfigError
from rlhydra.networks.architecture import Networks
from rlhydra.networks.encoders import count_numbers
from rlhydra.networks.normalization import Normalizer
from rlhydra.networks.structure import declare_target
from rlhydra.seeding import draw_seed, stream


def build_agent(
    config: Config,
    spaces: Spaces,
    rng: np.random.Generator | None = None,
    strategy: tf.distribute.Strategy | None = None,
) -> Agent:
    """Every process builds the same one, unless it is given an `rng` of its own."""
    config = with_normalizing_keys(config)
    specs = time_step_spec(spaces, config.env.plain_bytes), action_spec(spaces)
    rng, noise = rng or stream(config.seed, "agent"), rng or stream(config.seed, "noise")
    schedules = Schedules(config)
    seen = {
        side: tuple(leaf.path for leaf in own.leaves)
        for side, own in seen_spaces(config, spaces).items()
        if own != spaces
    }
    arguments = revealed(config.agent.arguments) | schedules.variables
    with (strategy or tf.distribute.get_strategy()).scope(), seeded_initializers(noise):
        size = count_numbers(specs[0].observation) * config.agent.normalize_observations
        networks = Networks(config.network, Normalizer(size) if size else None, seen)
        if takes_networks(config.agent.target) and _names(config.agent.target, "networks"):
            arguments["networks"] = networks
        with (
            schedules.refusing_copies(),
            naming_made_networks(kind := get_object(config.agent.target)),
        ):
            built = kind(*specs, rng, **arguments)
        agent = _as_agent(built, config.agent.target)
        agent.run_schedules, agent.run_networks = schedules, networks
        check_overrides(agent)
        agent.initialize()
        own = tf.random.Generator.from_seed(draw_seed(noise))
        agent.run_generators.extend([own, *seed_random_layers(agent, noise)])
    check_sides(config, networks.sides)
    return agent


def with_normalizing_keys(config: Config) -> Config:
    """A notebook's agent has no source, so only its class shows if it takes these keys itself."""
    agent = config.agent
    if signature(agent.target, "agent").parameters:
        return config
    ours = {
        k: v for k, v in agent.arguments.items() if k in NORMALIZING and not _names(agent.target, k)
    }
    arguments = {k: v for k, v in agent.arguments.items() if k not in ours}
    return replace(config, agent=replace(agent, arguments=arguments, **ours))


def _names(target: str, argument: str) -> bool:
    """Whether a constructor, or one that it may pass its keys on to, has this argument."""
    if signature(target, "agent").parameters:  # then its source has settled that
        return True
    made = get_object(target)
    functions = [kind.__init__ for kind in made.__mro__] if isinstance(made, type) else [made]  # type: ignore[misc]
    return any(argument in inspect.signature(function).parameters for function in functions)


def _as_agent(built: Any, target: str) -> Agent:
    """A plain `TFAgent` keeps its own methods and attribute names, and gains `Agent`'s defaults."""
    if not isinstance(built, TFAgent):
        raise ConfigError(f"agent._target_: {target} gave a {type(built).__name__}, not an Agent")
    if not isinstance(built, Agent):
        kind = type(built)
        bases = (Agent,) if kind is TFAgent else (kind, Agent)
        built.__class__ = type(kind.__name__, bases, {"__module__": __name__})
        # Every agent of TF-Agents holds the target of its _x as _target_x.
        for name, source in vars(built).items():
            if isinstance(copy := vars(built).get(f"_target{name}"), tf.keras.layers.Layer):
                declare_target(copy, source)
    return built


def greedy_policies(agent: Agent) -> dict[str, TFPolicy]:
    """Those that are evaluated. The main one gives eval/return, and is the one that is saved."""
    return {MAIN: agent.policy, **agent.test_policies}


def acting_variables(agent: Agent) -> list[tf.Variable]:
    """The weights that travel to workers, in an order on which every process agrees."""
    policies = [*greedy_policies(agent).values(), agent.collect_policy]
    variables = [variable for policy in policies for variable in policy.variables()]
    return list({id(v): v for v in [*variables, *agent.run_schedules.variables.values()]}.values())


def weights_sha256(agent: Agent) -> str:
    return sha256_of([*agent.trainable_variables, *acting_variables(agent)])


def sha256_of(variables: Sequence[tf.Variable]) -> str:
    digest = hashlib.sha256()
    for variable in variables:
        digest.update(variable.numpy().tobytes())
    return digest.hexdigest()
