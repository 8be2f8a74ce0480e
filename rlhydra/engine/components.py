"""Builds the buffer and the distribution strategy that a config names."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from hydra.utils import get_object

from rlhydra.agents.base import Agent
from rlhydra.agents.rollouts import own_rewards, preprocessed
from rlhydra.buffers.base import Buffer, BufferContext
from rlhydra.buffers.dataset import DatasetBuffer
from rlhydra.buffers.mixture import Mixture
from rlhydra.config.budget import Budget
from rlhydra.config.schema import Config, InProcess
from rlhydra.config.secret_references import revealed
from rlhydra.datasets.rewards import RAW, RewardMap
from rlhydra.datasets.table import Table
from rlhydra.envs.goals import hold_against_steps
from rlhydra.envs.own_process import open_instance
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError


def build_strategy(compute: InProcess) -> tf.distribute.Strategy:
    """Call before TensorFlow's first operation."""
    if compute.strategy == "none":
        return tf.distribute.get_strategy()
    gpus = tf.config.list_physical_devices("GPU")
    replicas = compute.replicas or len(gpus)
    if not replicas or 0 < len(gpus) < replicas:
        raise ConfigError(
            f"compute.strategy=mirrored found {len(gpus)} GPUs, "
            f"with compute.replicas={compute.replicas}"
        )
    if not gpus:
        [cpu] = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * replicas
        )
    devices = tf.config.list_logical_devices("GPU" if gpus else "CPU")[:replicas]
    # Collective operations would sum in an order of their own, and clash between runs.
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())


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
    context = BufferContext(
        spaces=spaces,
        num_envs=config.train.num_envs,
        batch_size=config.agent.batch_size,
        gamma=(config.agent.arguments | agent.run_schedules.variables).get("gamma", 1.0),
        budget=budget.env_steps // config.env.action_repeat,
        block_steps=budget.iteration_steps // config.env.action_repeat,
        whole_episodes=budget.whole_episodes,
        inherits_steps=config.init.replay,
        sequence_length=config.agent.sequence_length if config.agent.recurrent else None,
        state_spec=agent.collect_policy.policy_state_spec,
        preprocess=scaling(functools.partial(preprocessed, agent)),
        reward_of=own_rewards(agent),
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
