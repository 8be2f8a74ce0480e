"""A worker in a process of its own: finds its learner, and serves it over ZeroMQ."""

import time
from contextlib import closing

from rlhydra.runs.directory import RunDirectory
from rlhydra.system.opened_files import Watch, watching
from rlhydra.workers.messages import Heartbeat, NeedsStates, Reply
from rlhydra.workers.worker import Worker
from rlhydra.workers.zmq_transport import Address, LearnerLink

_HEARTBEAT_SECONDS = 1.0


class RemoteWorker:
    def __init__(self, directory: RunDirectory, index: int, address: Address) -> None:
        self._directory = directory
        self._index = index
        self._address = address
        self._worker = Worker(
            directory.config(), address.spaces, index, self._while_busy, address.parts
        )
        self._link = LearnerLink(address)
        self._next_heartbeat = 0.0

    def serve(self, watch: Watch) -> None:
        """Returns when this learner has left."""
        last: Reply | None = None
        with closing(self._worker), closing(self._link):
            self._beat(idle=True)
            self._worker.get_ready()
            while True:
                order = self._link.receive(_HEARTBEAT_SECONDS)
                if order is None:
                    if Address.read(self._directory.address_file) != self._address:
                        return
                    self._beat(idle=True)
                elif last is None or order.serial > last.serial:
                    reply = Reply(self._index, order.serial, self._worker.serve(order))
                    if not isinstance(reply.content, NeedsStates):
                        reply.opened, last = watch.take(), reply
                    self._link.send(reply)
                elif order.serial == last.serial:  # the answer may have been lost
                    self._link.send(last)

    def _while_busy(self) -> None:
        if time.monotonic() >= self._next_heartbeat:
            self._beat(idle=False)

    def _beat(self, idle: bool) -> None:
        self._next_heartbeat = time.monotonic() + _HEARTBEAT_SECONDS
        self._link.send(Reply(self._index, 0, Heartbeat(idle)))


def serve(directory: RunDirectory, index: int) -> None:
    while (address := Address.read(directory.address_file)) is None:
        time.sleep(0.01)
    with watching() as watch:
        watch.keep_journal(directory.written_folder)
        RemoteWorker(directory, index, address).serve(watch)
