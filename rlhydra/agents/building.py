"""Builds the agent that a config names."""

import tensorflow as tf
from hydra.utils import get_object
from tf_agents.agents import TFAgent
from tf_agents.policies import TFPolicy

from rlhydra.config.schema import Config
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.specs import action_spec, time_step_spec
from rlhydra.seeding import stream

MAIN = "main"


def build_agent(config: Config, spaces: Spaces) -> TFAgent:
    agent = get_object(config.agent.target)(
        time_step_spec(spaces),
        action_spec(spaces),
        stream(config.seed, "agent"),
        **config.agent.arguments,
    )
    agent.initialize()
    return agent


def greedy_policies(agent: TFAgent) -> dict[str, TFPolicy]:
    """Those that are evaluated. The main one gives eval/return, and is the one that is saved."""
    return {MAIN: agent.policy, **getattr(agent, "test_policies", {})}


def acting_variables(agent: TFAgent) -> list[tf.Variable]:
    """The weights that travel to workers, in an order on which every process agrees."""
    policies = [*greedy_policies(agent).values(), agent.collect_policy]
    return list({id(v): v for policy in policies for v in policy.variables()}.values())
