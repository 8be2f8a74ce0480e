"""Orders and replies through Reverb queue tables, served from the learner's process."""

import contextlib
import queue
import secrets
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np
import reverb

from rlhydra.backend.reverb_server import LOOPBACK, connect, start_server
from rlhydra.envs.spaces import Spaces
from rlhydra.system.arrays import from_bytes, to_bytes
from rlhydra.system.files import write_json
from rlhydra.workers.messages import Order, Reply

_POLL_SECONDS = 0.0002
_LONGEST_POLL_SECONDS = 0.005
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
        self._replies = _queue(names.table(), 100_000)
        orders = [_queue(names.table(worker), 2) for worker in range(workers)]
        with tempfile.TemporaryDirectory(prefix="rlhydra-") as no_checkpoints:
            tables = [self._replies, *orders]
            self._server = start_server(tables, no_checkpoints, public=public_address is not None)
        self._client = connect(LOOPBACK, self._server.port)
        self._address = msgspec.structs.replace(names, port=self._server.port)
        self._address_file = address_file
        write_json(address_file, msgspec.to_builtins(self._address))

    def send(self, worker: int, order: Order) -> None:
        _put(self._client, self._address.table(worker), to_bytes(order))

    def receive(self, timeout: float) -> Reply | None:
        # Polled, because a thread that is blocked inside Reverb runs no signal handler.
        started = time.monotonic()
        while not self._replies.can_sample(1):
            waited = time.monotonic() - started
            if waited > timeout:
                return None
            time.sleep(min(_POLL_SECONDS + waited / 20, _LONGEST_POLL_SECONDS))
        return from_bytes(_take(self._client, self._address.table()), Reply)

    def close(self) -> None:
        self._address_file.unlink(missing_ok=True)
        self._server.stop()


class LearnerLink:
    """A worker's end. Threads do the calls that block, and retry them across a cut link."""

    def __init__(self, address: Address, worker: int) -> None:
        self._client = connect(address.host, address.port)
        self._orders: queue.Queue[memoryview] = queue.Queue()
        self._replies: queue.Queue[bytes] = queue.Queue()
        self._closed = threading.Event()
        self._orders_table, self._replies_table = address.table(worker), address.table()
        for job in (self._fetch, self._deliver):
            threading.Thread(target=self._repeat, args=(job,), daemon=True).start()

    @property
    def backed_up(self) -> bool:
        return not self._replies.empty()

    def send(self, reply: Reply) -> None:
        self._replies.put(to_bytes(reply))

    def receive(self, timeout: float) -> Order | None:
        with contextlib.suppress(queue.Empty):
            return from_bytes(self._orders.get(timeout=timeout), Order)
        return None

    def close(self) -> None:
        self._closed.set()

    def _fetch(self) -> None:
        self._orders.put(_take(self._client, self._orders_table))

    def _deliver(self) -> None:
        _put(self._client, self._replies_table, self._replies.get())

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
