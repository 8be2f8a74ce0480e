"""Puts a learner together, for any agent and placement, and runs it."""

from contextlib import ExitStack, closing

from rlhydra.agents.building import build_agent
from rlhydra.config.schema import Config
from rlhydra.engine.building import build_buffer, build_strategy
from rlhydra.engine.checkpointing import Records
from rlhydra.engine.host import Host
from rlhydra.engine.inputs import Inputs
from rlhydra.engine.learner import Parts
from rlhydra.engine.offline import OfflineLearner
from rlhydra.engine.online import OnlineLearner
from rlhydra.envs.spaces import Spaces
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.manifest import Outcome
from rlhydra.workers.reverb_transport import ReverbTransport
from rlhydra.workers.transport import DirectTransport, Transport
from rlhydra.workers.worker import Worker


def train(config: Config, directory: RunDirectory, inputs: Inputs, host: Host) -> Outcome:
    """Trains from the newest checkpoint to the end."""
    spaces = inputs.spaces
    data = (inputs.dataset.table, inputs.dataset.training) if inputs.dataset else ()
    with ExitStack() as stack:
        strategy = build_strategy(config.compute)
        # Early, so that workers get ready while the update graph is traced.
        transport = stack.enter_context(closing(_transport(config, directory, spaces, host)))
        with strategy.scope():
            agent = build_agent(config, spaces)
        buffer = stack.enter_context(closing(build_buffer(config, spaces, agent, *data)))
        records = stack.enter_context(closing(Records(config, directory, spaces, agent, buffer)))
        parts = Parts(config, inputs, agent, buffer, strategy, records, transport, host)
        learner = OfflineLearner(parts) if config.offline else OnlineLearner(parts)
        records.restore_agent()  # only now that tracing has made the optimisers' variables
        learner.run()
        return Outcome(records.weights_sha256(), learner.reached_target(), inputs.reference_returns)


def _transport(config: Config, directory: RunDirectory, spaces: Spaces, host: Host) -> Transport:
    workers = 0 if config.env.absent else config.compute.workers
    if config.has_worker_processes:
        return ReverbTransport(workers, spaces, directory.address_file, host.public_address)
    return DirectTransport([Worker(config, spaces, i, lambda: None) for i in range(workers)])
