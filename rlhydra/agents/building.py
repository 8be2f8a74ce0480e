"""Builds the agent that a config names."""

import tensorflow as tf
from hydra.utils import get_object
from tf_agents.policies import TFPolicy

from rlhydra.agents.adapter import as_agent
from rlhydra.agents.base import Agent
from rlhydra.config.schema import Config
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.specs import action_spec, time_step_spec
from rlhydra.seeding import draw_seed, stream

MAIN = "main"


def build_agent(config: Config, spaces: Spaces) -> Agent:
    agent = get_object(config.agent.target)(
        time_step_spec(spaces),
        action_spec(spaces),
        stream(config.seed, "agent"),
        **config.agent.arguments,
    )
    agent = as_agent(agent, config.agent.target)
    agent.initialize()
    agent.run_generators.append(
        tf.random.Generator.from_seed(draw_seed(stream(config.seed, "noise")))
    )
    return agent


def greedy_policies(agent: Agent) -> dict[str, TFPolicy]:
    """Those that are evaluated. The main one gives eval/return, and is the one that is saved."""
    return {MAIN: agent.policy, **agent.test_policies}


def acting_variables(agent: Agent) -> list[tf.Variable]:
    """The weights that travel to workers, in an order on which every process agrees."""
    policies = [*greedy_policies(agent).values(), agent.collect_policy]
    return list({id(v): v for policy in policies for v in policy.variables()}.values())
