"""Builds the agent and the buffer that a config names."""

import tensorflow as tf
from hydra.utils import get_object
from tf_agents.agents import TFAgent

from rlhydra.buffers.base import Buffer, BufferContext
from rlhydra.config.schema import Config
from rlhydra.engine.schedules import Budget
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.specs import action_spec, time_step_spec
from rlhydra.seeding import stream


def build_agent(config: Config, spaces: Spaces) -> TFAgent:
    agent = get_object(config.agent.target)(
        time_step_spec(spaces),
        action_spec(spaces),
        stream(config.seed, "agent"),
        **config.agent.arguments,
    )
    agent.initialize()
    return agent


def build_buffer(config: Config, spaces: Spaces) -> Buffer:
    context = BufferContext(
        spaces=spaces,
        num_envs=config.train.num_envs,
        batch_size=config.agent.batch_size,
        gamma=config.agent.arguments["gamma"],
        most_steps=Budget(config.train).env_steps,
    )
    return get_object(config.buffer.target)(context, **config.buffer.arguments)


def acting_variables(agent: TFAgent) -> list[tf.Variable]:
    """The weights that travel to workers, in an order on which every process agrees."""
    both = [*agent.policy.variables(), *agent.collect_policy.variables()]
    return list({id(variable): variable for variable in both}.values())
