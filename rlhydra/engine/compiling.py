"""Builds a run's updaters, and settles `train.compiler=auto`."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from rlhydra.agents.base import Agent
from rlhydra.backend.xla import changed_by_xla
from rlhydra.buffers.base import Buffer, pieces, size_in_bytes
from rlhydra.config.budget import Budget
from rlhydra.config.compiler import obstacle_to_xla
from rlhydra.config.schema import Config
from rlhydra.engine.updater import Updater
from rlhydra.errors import ConfigError
from rlhydra.networks.normalization import BatchRenormalization

# Of weights times the batch's size. Beyond it the products take most of the time, and the graph
# runs them side by side.
_MAX_WORK_FOR_XLA = 3_000_000
_MORE_WITH_BATCH_NORMS = 8  # each is dozens of small operations, which XLA fuses
log = logging.getLogger(__name__)


class UpdateTask(NamedTuple):
    function: Callable[..., Any]  # one update
    buffer: Buffer


class Updaters(NamedTuple):
    compiler: str
    training: Updater
    pretraining: Updater | None = None
    validation: Updater | None = None


def build_updaters(
    config: Config, agent: Agent, strategy: tf.distribute.Strategy, **tasks: UpdateTask
) -> Updaters:
    """`tasks` are named as the fields of the result."""
    bfloat16, asked = config.train.precision == "bfloat16", config.train.compiler

    def build(xla: bool) -> dict[str, Updater]:
        made = {}
        for name, (function, buffer) in tasks.items():
            length = _loop_length(config, buffer) if xla else None
            made[name] = Updater(function, agent.logged_numbers, buffer, strategy, length, bfloat16)
        return made

    if asked == "graph" or (asked == "auto" and not _suits_xla(config, agent)):
        return Updaters("graph", **build(xla=False))
    updaters = build(xla=True)
    reason = _why_not(updaters, careful=asked == "auto" and config.has_users_agent_code)
    if reason is None:
        return Updaters("xla", **updaters)
    if asked == "xla":
        raise ConfigError(
            f"train.compiler: XLA cannot compile the update of {config.agent.target}; "
            f"a new run can use train.compiler=graph. {reason}"
        )
    log.info("The updates run as a graph, not in XLA. %s", reason)
    return Updaters("graph", **build(xla=False))


def _suits_xla(config: Config, agent: Agent) -> bool:
    weights = [weight for part in agent.parts().values() for weight in part]
    convolves = any(weight.shape.rank > 2 for weight in weights)  # which XLA does slowly
    work = sum(weight.shape.num_elements() for weight in weights) * (config.agent.batch_size or 0)
    normed = any(isinstance(layer, BatchRenormalization) for layer in agent.submodules)
    most = _MAX_WORK_FOR_XLA * (_MORE_WITH_BATCH_NORMS if normed else 1)
    return not (obstacle_to_xla(config) or convolves or work > most)


def _loop_length(config: Config, buffer: Buffer) -> int:
    """An iteration's usual number of updates, so that one call makes them, with little padding."""
    budget = Budget(config.train, config.env.action_repeat)
    updates = buffer.updates_for(budget.updates_per_iteration)
    return next(pieces(updates, size_in_bytes(buffer.specs))).stop


def _why_not(updaters: dict[str, Updater], careful: bool) -> str | None:
    for updater in updaters.values():
        if careful and (operations := changed_by_xla(updater.update)):
            return f"XLA would change what these operations do: {', '.join(operations)}."
        try:
            updater.compile()
        except tf.errors.OpError as error:
            return str(error.message).strip().partition("\n")[0]
    return None
