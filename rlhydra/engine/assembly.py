"""Puts a learner together, for any agent and placement, and runs it."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing

from hydra.utils import get_object

from rlhydra.config.schema import Config
from rlhydra.engine.callbacks import Callback, Callbacks, LiveRun
from rlhydra.engine.checkpointing import RunWriter
from rlhydra.engine.coordinator import Host
from rlhydra.engine.inputs import Inputs
from rlhydra.engine.kept import Kept
from rlhydra.engine.learner import Learner
from rlhydra.engine.mirrors import TensorBoardMirror, WandbMirror
from rlhydra.engine.model import Model
from rlhydra.engine.observing import observe_inputs
from rlhydra.envs.spaces import Spaces
from rlhydra.runs.data_changes import DataTracker
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.input_record import Code
from rlhydra.runs.manifest import Outcome
from rlhydra.workers.worker import DirectTransport, Transport, Worker, build_actor
from rlhydra.workers.zmq_transport import ZmqTransport

log = logging.getLogger(__name__)


def train(
    config: Config,
    directory: RunDirectory,
    inputs: Inputs,
    code: Code,
    data: DataTracker,
    host: Host,
    display: Callback,
    kept: Kept | None = None,
) -> Outcome:
    """Trains from the newest checkpoint to the end."""
    spaces, references = inputs.spaces, inputs.reference_returns
    kept = kept or Kept()
    kept.drop_unless_fit_for(config, inputs)
    with ExitStack() as stack:
        transport: Transport | None = None
        if config.has_worker_processes:  # early, so that they get ready while the update is traced
            transport = ZmqTransport(
                spaces, directory.address_file, host.public_address, host.parts
            )
            stack.callback(transport.close)
        if kept.model:
            log.info("The update was compiled earlier in this process")
            kept.model.reopen(config, inputs)
        model = kept.model = stack.enter_context(closing(kept.model or _model(config, inputs)))
        transport = transport or stack.enter_context(closing(_to_own_workers(config, spaces, kept)))
        directory.store_compiler(model.compiler)
        writer = RunWriter(config, directory, model, inputs.rewards, code, data)
        stack.callback(writer.close)
        for text in (*inputs.notices, *model.notices):
            log.warning(text)
        for text in (*inputs.warnings, *model.warnings):
            writer.warn(text)
        state = writer.state
        if not state.observed.steps:
            observe_inputs(state.observed, inputs)
        run = LiveRun(
            config, directory, spaces, model.agent, writer.resumed, state, model.fresh_agent
        )
        callbacks = stack.enter_context(
            closing(Callbacks(run, state, [*_mirrors(config), display]))
        )
        learner = Learner(config, spaces, model, writer, callbacks, transport, host, references)
        learner.run()
        _warn_of_absent_metrics(config, run, writer)
        return Outcome(
            model.weights_sha256(), learner.reached_target(), state.stop_reason, references
        )


def _model(config: Config, inputs: Inputs) -> Model:
    if not config.agent.traits.tensorflow:
        return get_object(config.agent.target)(config, inputs.spaces, **config.agent.arguments)
    from rlhydra.engine.agent_model import AgentModel

    return AgentModel(config, inputs)


def _warn_of_absent_metrics(config: Config, run: LiveRun, writer: RunWriter) -> None:
    if config.env.replayable and "absent_metric" not in config.allow:
        return  # the trials before the run have seen each key, so a 0 is real
    summed = [name for name, how in config.env.info_metrics.items() if how == "sum"]
    rows = run.rows() if summed else []
    for name in summed:
        if not any(row.get(f"{use}/{name}") for row in rows for use in ("train", "eval")):
            writer.warn(f"env.info_metrics.{name} was 0 throughout. Does any info have that key?")


def _mirrors(config: Config) -> Iterator[Callback]:
    if config.logging.tensorboard:
        yield TensorBoardMirror()
    if config.logging.wandb.project:
        yield WandbMirror()


def _to_own_workers(config: Config, spaces: Spaces, kept: Kept) -> Transport:
    """They take turns, and each order brings its weights, so they share one actor."""
    if config.env.absent:
        return DirectTransport([])
    actor = kept.actor = kept.actor or build_actor(config, spaces)
    indices = range(config.compute.workers)
    return DirectTransport([Worker(config, spaces, i, lambda: None, actor=actor) for i in indices])
