"""Orders and replies over ZeroMQ, between processes that hold the run's keys.

ZeroMQ's own thread moves the messages and mends broken connections. So messages travel while their
sender works, and the main thread is free for signals. A message that finds its queue full is
dropped, and `Coordinator` repeats the order.
"""

import contextlib
import os
import secrets
import socket
import time
from pathlib import Path

import msgspec
import zmq
from zmq.utils import z85

from rlhydra.envs.spaces import Spaces
from rlhydra.system.arrays import from_bytes, to_bytes
from rlhydra.system.files import write_bytes
from rlhydra.workers.messages import Block, Order, Reply, packed, unpack

_QUEUE_LENGTH = 16  # messages, for each worker and direction
_HANDSHAKE_MS = 10_000  # a connection that has shown no key by then is closed
_AUTHENTICATION = "inproc://zeromq.zap.01"  # where ZeroMQ asks whether to admit a client's key


class Address(msgspec.Struct, frozen=True):
    """What a worker needs to join a learner, left in the run directory for its owner alone.

    Each start has new keys, so a stale address never reaches another run.
    """

    endpoint: str
    learner_public_key: str
    worker_secret_key: str
    spaces: Spaces
    parts: int  # of each worker

    def __repr__(self) -> str:
        return f"Address({self.endpoint})"  # keeps the keys out of logs

    @classmethod
    def read(cls, path: Path) -> "Address | None":
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except OSError:
            return None


class ZmqTransport:
    """The learner's end. Without a `public_address`, it can be reached from this machine only."""

    def __init__(
        self, spaces: Spaces, address_file: Path, public_address: str | None, parts: int = 1
    ) -> None:
        learner_public, learner_secret = zmq.curve_keypair()
        worker_public, worker_secret = zmq.curve_keypair()
        self._worker_key = z85.decode(worker_public)
        self._address_file = address_file
        self._routes: dict[int, bytes] = {}  # the connection on which each worker was last heard
        self._unsent: dict[int, Order] = {}  # for workers that have not been heard yet
        self._context = zmq.Context()
        # Bound first, since ZeroMQ admits any client's key while nothing answers here.
        self._authentication = _open(self._context, zmq.REP)
        self._authentication.bind(_AUTHENTICATION)
        self._socket = _open(self._context, zmq.ROUTER)
        self._socket.curve_server = True
        self._socket.curve_secretkey = learner_secret
        self._poller = zmq.Poller()
        self._poller.register(self._authentication, zmq.POLLIN)
        self._poller.register(self._socket, zmq.POLLIN)
        try:
            endpoint = self._listen(public_address)
            address = Address(
                endpoint, learner_public.decode(), worker_secret.decode(), spaces, parts
            )
            write_bytes(address_file, msgspec.json.encode(address), private=True)
        except BaseException:
            self._context.destroy()
            raise

    def send(self, worker: int, order: Order) -> None:
        if route := self._routes.get(worker):
            self._socket.send_multipart([route, to_bytes(order)], copy=False)  # never blocks
        else:
            self._unsent[worker] = order

    def receive(self, timeout: float) -> Reply | None:
        deadline = time.monotonic() + timeout
        while True:
            left = max(0.0, deadline - time.monotonic())
            ready = dict(self._poller.poll(round(1000 * left)))
            if self._authentication in ready:
                self._authenticate()
            if self._socket in ready:
                return self._read_reply()
            if not (ready and left):
                return None

    def close(self) -> None:
        self._context.destroy()
        self._address_file.unlink(missing_ok=True)

    def _listen(self, public_address: str | None) -> str:
        if public_address is None:
            # An abstract socket has no file: no path to outgrow or rename, and nothing left after
            # a kill. It has no permissions either, so the caller's user is checked instead.
            self._socket.setsockopt(zmq.IPC_FILTER_UID, os.geteuid())
            self._socket.bind(endpoint := f"ipc://@rlhydra-{secrets.token_hex(16)}")
            return endpoint
        # On every interface, since a node's name may mean loopback to the node itself.
        self._socket.ipv6 = True  # and IPv4
        self._socket.bind("tcp://*:*")
        port = self._socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2]
        host = f"[{public_address}]" if ":" in public_address else public_address
        return f"tcp://{host}:{port}"

    def _authenticate(self) -> None:
        """Answers one request of ZeroMQ's authentication protocol (rfc.zeromq.org/spec/27)."""
        version, request, *_, client_key = self._authentication.recv_multipart()
        status = b"200" if secrets.compare_digest(client_key, self._worker_key) else b"400"
        self._authentication.send_multipart([version, request, status, b"", b"", b""])

    def _read_reply(self) -> Reply:
        route, message = self._socket.recv_multipart(copy=False)
        reply: Reply = from_bytes(message.buffer, Reply)
        self._routes[reply.worker] = route.bytes  # so a new worker takes its predecessor's place
        if order := self._unsent.pop(reply.worker, None):
            self.send(reply.worker, order)
        if isinstance(reply.content, Block):
            unpack(reply.content)
        return reply


class LearnerLink:
    """A worker's end. It gets orders once it has sent something."""

    def __init__(self, address: Address) -> None:
        self._context = zmq.Context()
        self._socket = _open(self._context, zmq.DEALER)
        self._socket.curve_serverkey = address.learner_public_key.encode()
        self._socket.curve_secretkey = secret_key = address.worker_secret_key.encode()
        self._socket.curve_publickey = zmq.curve_public(secret_key)
        self._socket.ipv6 = _needs_ipv6(address.endpoint)
        self._socket.connect(address.endpoint)

    def send(self, reply: Reply) -> None:
        if isinstance(reply.content, Block):
            reply = msgspec.structs.replace(reply, content=packed(reply.content))
        with contextlib.suppress(zmq.Again):
            self._socket.send(to_bytes(reply), zmq.DONTWAIT, copy=False)

    def receive(self, timeout: float) -> Order | None:
        if not self._socket.poll(round(1000 * timeout)):
            return None
        order: Order = from_bytes(self._socket.recv(copy=False).buffer, Order)
        return order

    def close(self) -> None:
        self._context.destroy()


def _open(context: zmq.Context, kind: int) -> zmq.Socket:
    opened: zmq.Socket = context.socket(kind)
    opened.linger = 0  # closing does not wait for a peer that may be gone
    opened.hwm = _QUEUE_LENGTH
    opened.handshake_ivl = _HANDSHAKE_MS
    return opened


def _needs_ipv6(endpoint: str) -> bool:
    """ZeroMQ tries only one of a name's addresses, and the IPv4 one is the likelier to work."""
    scheme, _, place = endpoint.partition("://")
    try:
        if scheme == "tcp":
            socket.gethostbyname(place.rpartition(":")[0].strip("[]"))
    except OSError:
        return True
    return False
