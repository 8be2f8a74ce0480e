"""Starts and reaches Reverb servers. Having no authentication, they default to loopback."""

import ctypes
import os
import socket
import struct
from collections.abc import Sequence

import psutil
import reverb

from rlhydra.errors import RlhydraError

LOOPBACK = "127.0.0.1"
_SO_ATTACH_FILTER = 26
_INTERFACE_INDEX = 0xFFFFF008  # where a socket filter finds a packet's interface


def start_server(
    tables: Sequence[reverb.Table], checkpoints: str, public: bool = False
) -> reverb.Server:
    """`checkpoints` is the folder that the server loads from at start, and saves to if asked."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
    server = reverb.Server(tables, port, reverb.checkpointers.DefaultCheckpointer(checkpoints))
    if public:
        return server
    listeners = [
        connection.fd
        for connection in psutil.Process().net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN and connection.laddr.port == port
    ]
    if not listeners:
        server.stop()
        raise RlhydraError(f"Cannot find Reverb's socket on port {port} to confine it to loopback")
    for descriptor in listeners:
        with socket.socket(fileno=os.dup(descriptor)) as listener:
            _confine(listener)
    return server


def connect(host: str, port: int) -> reverb.Client:
    # gRPC would otherwise send even loopback traffic to a site's http_proxy.
    exempt = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", "")).split(",")  # noqa: SIM112
    os.environ["no_grpc_proxy"] = ",".join(dict.fromkeys(filter(None, [*exempt, host])))  # noqa: SIM112
    return reverb.Client(f"{host}:{port}")


def _confine(listener: socket.socket) -> None:
    # Reverb always binds every interface, so its socket is narrowed afterwards.
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    except PermissionError:  # root's privilege before Linux 5.7
        drop_outside_packets(listener)


def drop_outside_packets(listener: socket.socket) -> None:
    instructions = [
        (0x20, 0, 0, _INTERFACE_INDEX),  # load
        (0x15, 0, 1, socket.if_nametoindex("lo")),  # if equal
        (0x06, 0, 0, 0xFFFFFFFF),  # accept
        (0x06, 0, 0, 0),  # else drop
    ]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    header = struct.pack("HP", len(instructions), ctypes.addressof(program))
    listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, header)
