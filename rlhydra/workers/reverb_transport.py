"""Orders and replies through Reverb queue tables, served from the learner's process."""

import contextlib
import queue
import secrets
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import reverb

from rlhydra.backend.reverb_server import LOOPBACK, connect, start_server
from rlhydra.envs.spaces import Spaces
from rlhydra.system.arrays import from_bytes, to_bytes
from rlhydra.system.files import write_json
from rlhydra.workers.messages import Block, Order, Reply
from rlhydra.workers.packing import packed, unpack

_RETRY_SECONDS = 0.5


class Address(msgspec.Struct, frozen=True):
    """What a worker needs to join a learner, left for it in the run directory."""

    host: str
    port: int
    token: str  # in every table's name, so a stale address never reaches another run
    spaces: Spaces

    def table(self, worker: int | None = None) -> str:
        return f"{self.token}/replies" if worker is None else f"{self.token}/orders/{worker}"

    @classmethod
    def read(cls, path: Path) -> "Address | None":
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except OSError:
            return None


class ReverbTransport:
    """The learner's end."""

    def __init__(
        self, workers: int, spaces: Spaces, address_file: Path, public_address: str | None
    ) -> None:
        names = Address(public_address or LOOPBACK, 0, secrets.token_hex(8), spaces)
        orders = [_queue(names.table(worker), 2) for worker in range(workers)]
        with tempfile.TemporaryDirectory(prefix="rlhydra-") as no_checkpoints:
            tables = [_queue(names.table(), 100_000), *orders]
            self._server = start_server(tables, no_checkpoints, public=public_address is not None)
        self._address = msgspec.structs.replace(names, port=self._server.port)
        self._address_file = address_file
        write_json(address_file, msgspec.to_builtins(self._address))
        self._link = _Link(connect(LOOPBACK, self._server.port), names.table())

    def send(self, worker: int, order: Order) -> None:
        self._link.put(self._address.table(worker), order)

    def receive(self, timeout: float) -> Reply | None:
        reply = self._link.take(Reply, timeout)
        if reply and isinstance(reply.content, Block):
            unpack(reply.content)
        return reply

    def close(self) -> None:
        self._address_file.unlink(missing_ok=True)
        self._link.close(wait=True)
        self._server.stop()


class LearnerLink:
    """A worker's end."""

    def __init__(self, address: Address, worker: int) -> None:
        self._link = _Link(connect(address.host, address.port), address.table(worker))
        self._replies_table = address.table()

    @property
    def backed_up(self) -> bool:
        return not self._link.outbox.empty()

    def send(self, reply: Reply) -> None:
        if isinstance(reply.content, Block):
            reply = msgspec.structs.replace(reply, content=packed(reply.content))
        self._link.put(self._replies_table, reply)

    def receive(self, timeout: float) -> Order | None:
        return self._link.take(Order, timeout)

    def close(self) -> None:
        self._link.close(wait=False)  # the learner may be gone


class _Link:
    """Threads do the calls that block, and retry them across a cut link.

    So messages travel while their sender works, and the main thread is free for signals.
    """

    def __init__(self, client: reverb.Client, own_table: str) -> None:
        self._client, self._own_table = client, own_table
        self._inbox: queue.SimpleQueue[memoryview] = queue.SimpleQueue()
        self.outbox: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=(job,), daemon=True)
            for job in (self._fetch, self._deliver)
        ]
        for thread in self._threads:
            thread.start()

    def put(self, table: str, message: Order | Reply) -> None:
        self.outbox.put((table, to_bytes(message)))

    def take(self, schema: Any, timeout: float) -> Any:
        with contextlib.suppress(queue.Empty):
            return from_bytes(self._inbox.get(timeout=timeout), schema)
        return None

    def close(self, wait: bool) -> None:
        self._closed.set()
        if wait:  # a message wakes each thread, which Reverb would otherwise keep for good
            self.outbox.put((self._own_table, b" "))
            _put(self._client, self._own_table, b" ")
            for thread in self._threads:
                thread.join()

    def _fetch(self) -> None:
        self._inbox.put(_take(self._client, self._own_table))

    def _deliver(self) -> None:
        _put(self._client, *self.outbox.get())

    def _repeat(self, job: Callable[[], None]) -> None:
        while not self._closed.is_set():
            try:
                job()
            except RuntimeError:  # Reverb's only error type; the learner repeats what was lost
                self._closed.wait(_RETRY_SECONDS)


def _queue(name: str, size: int) -> reverb.Table:
    # Unlike Table.queue it drops the oldest item when full, so no sender can ever block.
    fifo, limiter = reverb.selectors.Fifo, reverb.rate_limiters.MinSize(1)
    return reverb.Table(name, fifo(), fifo(), size, limiter, max_times_sampled=1)


def _put(client: reverb.Client, table: str, message: bytes) -> None:
    client.insert([np.frombuffer(message, np.uint8)], {table: 1.0})


def _take(client: reverb.Client, table: str) -> memoryview:
    [sample] = client.sample(table, emit_timesteps=False)
    return sample.data[0][0].data
