"""Puts a learner together, for any agent and placement, and runs it."""

import functools
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import tensorflow as tf

from rlhydra.agents.base import Agent
from rlhydra.agents.building import build_agent, weights_sha256
from rlhydra.backend.startup import onednn_is_on
from rlhydra.backend.tracing import splitting_batches
from rlhydra.buffers.base import Buffer
from rlhydra.config.network_checks import unused_widths
from rlhydra.config.schema import Config
from rlhydra.engine.callbacks import Callback, Callbacks, LiveRun
from rlhydra.engine.checkpointing import RunWriter
from rlhydra.engine.compiling import Updaters, UpdateTask, build_updaters
from rlhydra.engine.components import build_buffer, build_strategy
from rlhydra.engine.host import Host
from rlhydra.engine.inputs import Inputs
from rlhydra.engine.learner import Learner
from rlhydra.engine.running_statistics import RunningStatistics
from rlhydra.engine.tensorboard_mirror import TensorBoardMirror
from rlhydra.engine.traced_values import TracedValues
from rlhydra.engine.wandb_mirror import WandbMirror
from rlhydra.engine.warm_start import WarmStart
from rlhydra.envs.spaces import Spaces
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.manifest import Outcome
from rlhydra.system.machine import has_bfloat16
from rlhydra.workers.reverb_transport import ReverbTransport
from rlhydra.workers.transport import DirectTransport, Transport
from rlhydra.workers.worker import Worker

log = logging.getLogger(__name__)


def train(
    config: Config, directory: RunDirectory, inputs: Inputs, host: Host, display: Callback
) -> Outcome:
    """Trains from the newest checkpoint to the end."""
    spaces, references = inputs.spaces, inputs.reference_returns
    data = (inputs.dataset.table, inputs.dataset.training) if inputs.dataset else ()
    with ExitStack() as stack:
        strategy = build_strategy(config.compute)
        # Early, so that workers get ready while the update graph is traced.
        transport = stack.enter_context(closing(_transport(config, directory, spaces, host)))
        agent = build_agent(config, spaces, strategy=strategy)
        normalization = RunningStatistics(config, agent)
        traced = TracedValues(config, agent)
        with traced.tracing(), splitting_batches():
            buffer = build_buffer(
                config, spaces, agent, *data, scaling=normalization.scaling, rewards=inputs.rewards
            )
            stack.enter_context(closing(buffer))
            updaters = _updaters(config, inputs, agent, buffer, strategy, normalization)
        directory.store_compiler(updaters.compiler)
        # On several devices, two calls at once could take each other's tensors.
        if config.compute.strategy == "none" and not tf.config.get_visible_devices("GPU"):
            updaters.training.compile_in(stack.enter_context(ThreadPoolExecutor(1)))
        writer = RunWriter(config, directory, spaces, agent, buffer, normalization, inputs.rewards)
        stack.enter_context(closing(writer))
        writer.restore_agent()  # only now that tracing has made the optimisers' variables
        for text in (*inputs.notices, *_precision_notices(config, updaters.compiler)):
            log.warning(text)
        for text in (
            *inputs.warnings,
            *traced.warnings,
            *unused_widths(config).values(),
            *_kernel_warnings(),
        ):
            writer.warn(text)
        if config.has_users_agent_code:
            writer.try_saving()
        another_agent = functools.partial(build_agent, config, spaces)
        run = LiveRun(config, directory, spaces, agent, writer.resumed, writer.state, another_agent)
        outputs = [*_mirrors(config), display]
        callbacks = stack.enter_context(closing(Callbacks(run, writer.state, outputs)))
        learner = Learner(
            config,
            spaces,
            agent,
            buffer,
            updaters,
            writer,
            callbacks,
            transport,
            host,
            references,
            traced,
        )
        learner.run(
            WarmStart(config, spaces, agent) if config.init.run and not writer.resumed else None
        )
        _warn_of_absent_metrics(config, run, writer)
        stop_reason = writer.state.stop_reason
        return Outcome(weights_sha256(agent), learner.reached_target(), stop_reason, references)


def _kernel_warnings() -> Iterator[str]:
    if onednn_is_on():
        yield (
            "TensorFlow was imported before the run, and chose its kernels by this CPU. So the "
            "weights differ from the command line's. Set TF_ENABLE_ONEDNN_OPTS=0 before the import."
        )


def _precision_notices(config: Config, compiler: str) -> Iterator[str]:
    if config.train.precision == "float32" or tf.config.get_visible_devices("GPU"):
        return
    if not has_bfloat16():
        yield "This CPU has no instructions for bfloat16, so it is slower here than float32."
    elif compiler == "xla":
        yield "XLA rounds to bfloat16 but gains no speed by it; train.compiler=graph may."


def _warn_of_absent_metrics(config: Config, run: LiveRun, writer: RunWriter) -> None:
    summed = [name for name, how in config.env.info_metrics.items() if how == "sum"]
    rows = run.rows() if summed else []
    for name in summed:
        if not any(row.get(f"{use}/{name}") for row in rows for use in ("train", "eval")):
            writer.warn(f"env.info_metrics.{name} was 0 throughout. Does any info have that key?")


def _updaters(
    config: Config,
    inputs: Inputs,
    agent: Agent,
    buffer: Buffer,
    strategy: tf.distribute.Strategy,
    normalization: RunningStatistics,
) -> Updaters:
    tasks = {"training": UpdateTask(normalization.scaling(agent.train), buffer)}
    if (dataset := inputs.dataset) and agent.pretraining_updates:
        tasks["pretraining"] = UpdateTask(normalization.scaling(agent.pretrain), buffer)
    if dataset and len(dataset.validation):
        held_out = build_buffer(
            config,
            inputs.spaces,
            agent,
            dataset.table,
            dataset.validation,
            rewards=inputs.rewards,
            held_out=True,
        )
        tasks["validation"] = UpdateTask(normalization.scaling(agent.loss), held_out)
    return build_updaters(config, agent, strategy, **tasks)


def _mirrors(config: Config) -> Iterator[Callback]:
    if config.logging.tensorboard:
        yield TensorBoardMirror()
    if config.logging.wandb.project:
        yield WandbMirror()


def _transport(config: Config, directory: RunDirectory, spaces: Spaces, host: Host) -> Transport:
    workers = 0 if config.env.absent else config.compute.workers
    if config.has_worker_processes:
        return ReverbTransport(workers, spaces, directory.address_file, host.public_address)
    return DirectTransport([Worker(config, spaces, i, lambda: None) for i in range(workers)])
