"""Puts a learner together, for any agent and placement, and runs it."""

from contextlib import ExitStack, closing

from rlhydra.config.schema import Config, Local
from rlhydra.engine.building import build_agent, build_buffer, build_strategy
from rlhydra.engine.host import Host
from rlhydra.engine.learner import Learner
from rlhydra.engine.records import Records
from rlhydra.engine.reverb_transport import ReverbTransport
from rlhydra.engine.transport import DirectTransport, Transport
from rlhydra.engine.updater import Updater
from rlhydra.engine.worker import Worker
from rlhydra.envs.spaces import Spaces
from rlhydra.runs.directory import RunDirectory


def train(config: Config, directory: RunDirectory, spaces: Spaces, host: Host) -> str:
    """Trains from the newest checkpoint to the end; returns the final weights' SHA-256."""
    with ExitStack() as stack:
        strategy = build_strategy(config.compute)
        # Early, so that workers get ready while the update graph is traced.
        transport = stack.enter_context(closing(_transport(config, directory, spaces, host)))
        with strategy.scope():
            agent = build_agent(config, spaces)
        buffer = stack.enter_context(closing(build_buffer(config, spaces, agent)))
        updater = Updater(agent, buffer, strategy)
        records = stack.enter_context(closing(Records(config, directory, spaces, agent, buffer)))
        Learner(config, agent, buffer, updater, records, transport, host).run()
        return records.weights_sha256()


def _transport(config: Config, directory: RunDirectory, spaces: Spaces, host: Host) -> Transport:
    workers = config.compute.workers
    if isinstance(config.compute, Local):
        return ReverbTransport(workers, spaces, directory.address_file, host.public_address)
    return DirectTransport([Worker(config, spaces, i, lambda: None) for i in range(workers)])
