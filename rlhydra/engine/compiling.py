"""Builds a run's loops of updates, and settles `train.compiler=auto`."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from rlhydra.agents.base import Agent
from rlhydra.backend.xla import changed_by_xla
from rlhydra.buffers.base import Buffer, pieces, size_in_bytes
from rlhydra.config.budget import Budget
from rlhydra.config.compiler import first_compiler, obstacle_to_xla
from rlhydra.config.schema import Config
from rlhydra.engine.gradients import GradientWatch
from rlhydra.engine.update_loop import UpdateLoop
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


class UpdateLoops(NamedTuple):
    compiler: str
    training: UpdateLoop
    pretraining: UpdateLoop | None = None
    validation: UpdateLoop | None = None


def build_loops(
    config: Config,
    agent: Agent,
    gradients: GradientWatch,
    strategy: tf.distribute.Strategy,
    **tasks: UpdateTask,
) -> UpdateLoops:
    """`tasks` are named as the fields of the result."""
    bfloat16, asked = config.train.precision == "bfloat16", first_compiler(config)

    def build(xla: bool = False, traced: bool = True) -> dict[str, UpdateLoop]:
        made = {}
        for name, (function, buffer) in tasks.items():
            loop = made[name] = UpdateLoop(
                function, agent.logged_numbers, gradients, buffer, strategy
            )
            if traced:
                loop.trace(_loop_length(config, buffer) if xla else None, bfloat16)
        return made

    if asked == "eager":
        return UpdateLoops("eager", **build(traced=False))
    if asked == "graph" or (asked == "auto" and not _suits_xla(config, agent)):
        return UpdateLoops("graph", **build(xla=False))
    loops = build(xla=True)
    reason = _why_not(loops, careful=asked == "auto" and config.has_users_agent_code)
    if reason is None:
        return UpdateLoops("xla", **loops)
    if asked == "xla":
        raise ConfigError(
            f"train.compiler: XLA cannot compile the update of {config.agent.target}; "
            f"a new run can use train.compiler=graph. {reason}"
        )
    log.info("The updates run as a graph, not in XLA. %s", reason)
    return UpdateLoops("graph", **build(xla=False))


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


def _why_not(loops: dict[str, UpdateLoop], careful: bool) -> str | None:
    for loop in loops.values():
        if careful and (operations := changed_by_xla(loop.update)):
            return f"XLA would change what these operations do: {', '.join(operations)}."
        try:
            loop.compile()
        except tf.errors.OpError as error:
            return str(error.message).strip().partition("\n")[0]
    return None
