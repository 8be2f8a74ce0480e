"""Starts a Reverb server for this process alone.

Reverb listens on every interface and cannot authenticate. So the process connects at once, and then
the server stops listening. That takes two connections, because Reverb's Python client and its
TensorFlow operations each have a copy of gRPC. Later clients in the process share those two.
"""

import os
import secrets
import socket
from collections.abc import Callable

import psutil
import reverb
import tensorflow as tf

from rlhydra.errors import RlhydraError

_LOOPBACK = "127.0.0.1"
_ATTEMPTS = 5
_CONNECT_SECONDS = 120


def start_server(
    make_table: Callable[[], reverb.Table], checkpoints: str
) -> tuple[reverb.Server, reverb.Client]:
    """`checkpoints` is the folder that the server loads from at start, and saves to if asked.

    Keep the client for as long as the server, since it holds its connection open.
    """
    # gRPC would otherwise send even loopback traffic to a site's http_proxy.
    exempt = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", "")).split(",")  # noqa: SIM112
    os.environ["no_grpc_proxy"] = ",".join(dict.fromkeys(filter(None, [*exempt, _LOOPBACK])))  # noqa: SIM112
    # Made beforehand, since the first operation starts TensorFlow, and the port would wait open.
    no_updates = tf.constant([], tf.uint64), tf.constant([], tf.float64)
    for _ in range(_ATTEMPTS):
        with socket.socket() as probe:
            probe.bind((_LOOPBACK, 0))
            port = probe.getsockname()[1]
        checkpointer = reverb.checkpointers.DefaultCheckpointer(checkpoints)
        server = reverb.Server([make_table()], port, checkpointer)
        client = reverb.Client(f"{_LOOPBACK}:{port}")
        [table] = client.server_info(_CONNECT_SECONDS)
        # With a name, TensorFlow keeps this client, and so its connection.
        operations = reverb.TFClient(client.server_address, shared_name=secrets.token_hex(8))
        operations.update_priorities(table, *no_updates)
        if _stop_listening(port) and _callers(port) == 2:
            return server, client
        server.stop()  # whoever else got in may have changed the table
    raise RlhydraError(
        f"Could not keep Reverb's port to this process in {_ATTEMPTS} attempts: others connected "
        "while it started, or /proc does not list its socket. buffer=uniform needs no port."
    )


def _stop_listening(port: int) -> bool:
    """Returns whether it found the server's socket."""
    listeners = [
        connection.fd
        for connection in psutil.Process().net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN and connection.laddr.port == port
    ]
    for descriptor in listeners:
        with socket.socket(fileno=os.dup(descriptor)) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)  # the port stays ours
            listener.shutdown(socket.SHUT_RDWR)
    return bool(listeners)


def _callers(port: int) -> int:
    """How many connections the server has accepted and still holds."""
    connections = psutil.Process().net_connections("tcp")
    return sum(bool(each.raddr) and each.laddr.port == port for each in connections)
