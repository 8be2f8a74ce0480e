"""Who can reach the replay server. Every server and every caller is the test's own."""

import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import reverb
from shortcuts import agent_for, buffer_for, worker_for
from support import collect, minibatches

from rlhydra.backend.reverb_server import start_server
from rlhydra.errors import RlhydraError

SECOND_CLIENT = """
import os, socket, sys
import numpy as np, reverb

def read(port):
    reverb.Client(f"127.0.0.1:{port}").server_info(timeout=seconds)

def write(port):
    writers.append(writer := reverb.Client(f"127.0.0.1:{port}").trajectory_writer(
        1, validate_items=False
    ))
    writer.append([np.zeros(5, np.uint8)])
    writer.create_item("replay", 1.0, writer.history[0][-1])
    writer.flush(timeout_ms=1000 * seconds)

def connect(port):
    socket.create_connection(("127.0.0.1", port), seconds).close()

writers = []  # closing one would wait for the server
for port, seconds in zip(sys.argv[1:], (30, 1, 1)):  # only the first should answer
    for attempt in (read, write, connect):
        try:
            attempt(int(port))
            print(port, attempt.__name__, flush=True)
        except (reverb.DeadlineExceededError, ConnectionRefusedError):
            pass
os._exit(0)
"""


def replay_table():
    return reverb.Table.queue("replay", 10)


def test_a_second_client_gets_nothing_from_a_reverb_buffer_which_samples_saves_and_resumes():
    settings = ["env.id=toy_envs:Counter-v0", "train.num_envs=1", "buffer=reverb"]
    agent, worker = agent_for(*settings), worker_for(*settings)

    def steps_in(buffer):
        [arrays] = buffer.sample(40, np.random.default_rng(0))
        batches = minibatches(buffer, arrays)
        return {int(row[1]) for batch in batches for row in batch.experience[0].observation}

    with (
        closing(buffer_for(*settings, agent=agent)) as fresh,
        closing(buffer_for(*settings, agent=agent)) as resumed,
    ):
        fresh.add(collect(worker, 2))
        (saved := Path("saved")).mkdir()
        fresh.save(saved)
        resumed.load(saved)
        stock = reverb.Server([replay_table()])  # shows that the client's attempts can succeed
        ports = [str(server.port) for server in (stock, fresh._server, resumed._server)]
        code = [sys.executable, "-c", SECOND_CLIENT, *ports]
        succeeded = subprocess.check_output(code, text=True, timeout=120).splitlines()
        stock.stop()
        assert succeeded == [f"{stock.port} {name}" for name in ("read", "write", "connect")]
        assert (len(fresh), steps_in(fresh)) == (2, {0, 1})
        resumed.add(collect(worker, 1, 1))
        assert (len(resumed), steps_in(resumed)) == (3, {0, 1, 2})


def test_reverb_listens_on_no_interface_and_keeps_its_port():
    server, _client = start_server(replay_table, "saves")
    connections = psutil.Process().net_connections("tcp")
    states = [each.status for each in connections if each.laddr.port == server.port]
    assert psutil.CONN_ESTABLISHED in states and psutil.CONN_LISTEN not in states
    with socket.socket() as successor, pytest.raises(OSError, match="in use"):
        successor.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        successor.bind(("127.0.0.1", server.port))
    server.stop()


@pytest.mark.parametrize("visits", [1, 5])
def test_a_reverb_server_that_another_caller_reached_first_is_given_up(visits, monkeypatch):
    callers, ports, stock_client = [], [], reverb.Client

    def client_after_another(address):
        ports.append(port := int(address.rpartition(":")[2]))
        if len(ports) <= visits:
            callers.append(socket.create_connection(("127.0.0.1", port), 30))
            assert callers[-1].recv(1)  # it has been accepted
        return stock_client(address)

    monkeypatch.setattr(reverb, "Client", client_after_another)
    if visits == 5:
        with pytest.raises(RlhydraError, match="others connected"):
            start_server(replay_table, "saves")
    else:
        server, _client = start_server(replay_table, "saves")
        assert ports[1:] == [server.port]
        server.stop()
    for caller in callers:
        caller.close()
