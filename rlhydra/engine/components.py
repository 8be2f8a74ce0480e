"""Builds the buffer that a config names, and joins it to the agent."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from hydra.utils import get_object
from tf_agents.trajectories import Transition

from rlhydra.agents.base import Agent
from rlhydra.agents.rollouts import RolloutAgent
from rlhydra.agents.updating import Batch
from rlhydra.backend.direct_call import DirectCall
from rlhydra.backend.eager import EagerCall
from rlhydra.buffers.base import Buffer, BufferContext, with_extras
from rlhydra.buffers.dataset import DatasetBuffer
from rlhydra.buffers.mixture import Mixture
from rlhydra.config.budget import Budget
from rlhydra.config.schema import Config
from rlhydra.config.secret_references import revealed
from rlhydra.datasets.rewards import RAW, RewardMap
from rlhydra.datasets.table import Table
from rlhydra.envs.goals import hold_against_steps
from rlhydra.envs.opening import open_instance
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError


def build_buffer(
    config: Config,
    spaces: Spaces,
    agent: Agent,
    table: Table | None = None,
    rows: np.ndarray | None = None,
    *,
    scaling: Callable[[Any], Any] = lambda preprocess: preprocess,
    rewards: RewardMap = RAW,
    held_out: bool = False,
) -> Buffer:
    """A run that collects gets a mixture with the table's `rows`, unless those are `held_out`."""
    budget = Budget(config.train, config.env.action_repeat)
    spare = 2 * config.train.num_envs * config.env.vector  # its rows do not all make as many steps
    actions = spaces.actions_per_step
    context = BufferContext(
        spaces=spaces,
        num_envs=config.train.num_envs * spaces.width,
        batch_size=config.agent.batch_size,
        gamma=agent.run_schedules.arguments.get("gamma", 1.0),
        budget=budget.env_steps * actions // config.env.action_repeat + spare,
        block_steps=budget.iteration_steps * actions // config.env.action_repeat,
        whole_episodes=budget.whole_episodes,
        inherits_steps=config.init.replay,
        sequence_length=config.agent.sequence_length if config.agent.recurrent else None,
        state_spec=agent.collect_policy.policy_state_spec,
        preprocess=scaling(functools.partial(_preprocessed, agent)),
        reward_of=own_rewards(agent),
        compile=call_for(config),
        open_env=functools.partial(open_instance, config.env, False),
        check_goals=functools.partial(hold_against_steps, config),
        table=table,
        rows=rows,
        fresh_batches=agent.fresh_batches,
        needs_next_action=agent.needs_next_action,
        rewards=rewards,
    )
    if held_out and config.collects:
        return DatasetBuffer(context)
    buffer = get_object(config.buffer.target)(context, **revealed(config.buffer.arguments))
    if table is None or not config.collects:
        return buffer
    n_step = config.buffer.arguments.get("n_step", 1)
    return Mixture(buffer, DatasetBuffer(context), config.dataset.share, n_step)


def call_for(config: Config) -> Callable[..., Any]:
    """How to call the user's methods that see new steps."""
    return EagerCall if config.train.is_eager else DirectCall


def own_rewards(agent: Agent) -> Callable[[Transition], tf.Tensor] | None:
    """None unless the agent overrides `rewards`, which spares a pass over each rollout."""
    if not isinstance(agent, RolloutAgent) or type(agent).rewards is RolloutAgent.rewards:
        return None
    return lambda rollout: agent.rewards(Batch(rollout))


def _preprocessed(agent: Agent, rollout: Transition) -> Transition:
    """A dict that `preprocess_sequence` returns joins the extras, also the agent's own."""
    result = agent.preprocess_sequence(rollout)
    if isinstance(result, Transition):
        return result
    if not isinstance(result, Mapping):
        raise ConfigError(
            f"{type(agent).__name__}.preprocess_sequence must return a dict of extras, "
            f"not {result!r:.60}"
        )
    own = agent.estimates(rollout) if isinstance(agent, RolloutAgent) else {}
    return with_extras(rollout, {**own, **result})
