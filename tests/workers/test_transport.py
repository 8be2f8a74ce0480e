"""The two ends of the ZeroMQ transport, and who can reach them. Every socket is the test's own."""

import os
import socket
import stat
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import zmq
from msgspec.structs import replace
from zmq.utils.monitor import recv_monitor_message

from rlhydra.envs.actions import Continuous
from rlhydra.envs.spaces import Leaf, Spaces
from rlhydra.system.arrays import to_bytes
from rlhydra.workers import zmq_transport
from rlhydra.workers.messages import Evaluate, Failure, Heartbeat, Reply
from rlhydra.workers.zmq_transport import Address, LearnerLink, ZmqTransport

SPACES = Spaces((Leaf((), (1,), "float32"),), Continuous((1,), "float32", (-1.0,), (1.0,)))
PATIENCE = 30  # seconds; only a test that fails waits so long
HOSTS = pytest.mark.parametrize("host", [None, "127.0.0.1", "::1", "localhost"])


@pytest.fixture
def opened():
    with ExitStack() as stack:
        yield lambda end: stack.enter_context(closing(end))


@pytest.fixture
def start(opened):
    def learner_and_address(host=None, file=Path("address")):
        return opened(ZmqTransport(SPACES, file, host)), Address.read(file)

    return learner_and_address


def order(serial, size=3):
    return Evaluate([0], 0, [np.arange(size, dtype=np.float32)], serial=serial)


def greet(learner, link, worker=0):
    link.send(beat := Reply(worker, 0, Heartbeat(idle=True)))
    assert learner.receive(PATIENCE) == beat


def listening():
    connections = psutil.Process().net_connections("inet")
    return {each.laddr.port for each in connections if each.status == psutil.CONN_LISTEN}


@HOSTS
def test_each_worker_gets_its_own_order_even_one_sent_before_it_came(host, start, opened):
    learner, address = start(host)
    links = [opened(LearnerLink(address)) for _ in range(2)]
    learner.send(1, order(11, size=1_000_000))
    for worker, link in enumerate(links):
        greet(learner, link, worker)
    learner.send(0, order(10))
    first, second = (link.receive(PATIENCE) for link in links)
    assert (first.serial, second.serial) == (10, 11)
    np.testing.assert_array_equal(second.weights[0], np.arange(1_000_000))
    assert learner.receive(0) is None and links[0].receive(0) is None


def test_a_new_worker_takes_the_place_of_one_that_is_still_connected(start, opened):
    learner, address = start()
    old, new = opened(LearnerLink(address)), opened(LearnerLink(address))
    for serial, link in enumerate([old, new, old, new]):  # the old one may stir once more
        greet(learner, link)
        learner.send(0, order(serial))
        assert link.receive(PATIENCE).serial == serial


def test_a_worker_joins_a_learner_that_was_too_busy_to_admit_it(start, opened, monkeypatch):
    monkeypatch.setattr(zmq_transport, "_HANDSHAKE_MS", 200)
    learner, address = start()
    link = opened(LearnerLink(address))
    link.send(reply := Reply(0, 1, Failure("sent early")))
    time.sleep(1)
    assert learner.receive(PATIENCE) == reply


def test_senders_neither_wait_nor_hoard_when_nobody_reads(start, opened):
    learner, address = start()
    greet(learner, link := opened(LearnerLink(address)))
    for serial in range(200):  # of a megabyte, which is more than the kernel holds
        learner.send(0, order(serial, size=250_000))
        link.send(Reply(0, serial, Failure("x" * 1_000_000)))
    for end in (learner, link):
        kept = 0
        while end.receive(0.5 if kept else PATIENCE):
            kept += 1
        assert 0 < kept < 50
    greet(learner, link)


def test_on_one_machine_there_is_no_port_and_no_file_but_the_address(start, opened):
    (folder := Path("long" * 50)).mkdir()  # more than the path of a socket may have
    before = listening()
    learner, address = start(file=folder / "address")
    folder = folder.rename("renamed")
    greet(learner, opened(LearnerLink(address)))
    assert listening() == before
    assert sorted(Path().rglob("*")) == [folder, folder / "address"]
    assert address.endpoint.startswith("ipc://@")  # which the kernel removes with its process


def test_the_keys_are_in_a_private_file_and_are_not_printed(start):
    umask = os.umask(0)
    try:
        learner, address = start("127.0.0.1")
    finally:
        os.umask(umask)
    assert stat.S_IMODE(Path("address").stat().st_mode) == 0o600
    for key in (address.learner_public_key, address.worker_secret_key):
        assert key not in f"{address} {address!r}"
    learner.close()
    assert not Path("address").exists()


FIRST_BYTE = """
import socket, sys
with socket.socket(socket.AF_UNIX) as caller:
    caller.connect("\\0" + sys.argv[1])
    print(caller.recv(1))
"""


def test_another_user_is_hung_up_on(start, monkeypatch):
    def first_byte(address, *prefix):
        name = address.endpoint.partition("@")[2]
        words = [*prefix, sys.executable, "-IS", "-c", FIRST_BYTE, name]
        return subprocess.check_output(words, text=True, timeout=PATIENCE).strip()

    _, address = start()
    assert first_byte(address) == r"b'\xff'"  # ZeroMQ's greeting
    if os.geteuid() == 0:
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        assert first_byte(address, *nobody) == "b''"
    # Anyone but root can only have the learner take itself for another user.
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert first_byte(start()[1]) == "b''"


@HOSTS
@pytest.mark.parametrize("knows", ["nothing", "another run's keys", "the learner's public key"])
def test_a_caller_without_the_key_reads_writes_and_stops_nothing(host, knows, start, opened):
    learner, address = start(host)
    _, other = start(host, Path("other"))
    greet(learner, link := opened(LearnerLink(address)))
    with zmq.Context() as context, context.socket(zmq.DEALER) as caller:
        caller.linger, caller.ipv6 = 0, host == "::1"
        if knows != "nothing":
            known = other if knows == "another run's keys" else address
            caller.curve_serverkey = known.learner_public_key.encode()
            caller.curve_secretkey = other.worker_secret_key.encode()
            caller.curve_publickey = zmq.curve_public(other.worker_secret_key.encode())
        outcomes = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        with caller.get_monitor_socket(outcomes) as monitor:
            caller.connect(address.endpoint)
            for message in (b"hello", to_bytes(Reply(0, 1, Failure("false")))):
                try:
                    caller.send(message, zmq.DONTWAIT)
                except zmq.Again:  # it has been turned away already
                    break
            while not monitor.poll(0):
                assert learner.receive(0.01) is None
            assert recv_monitor_message(monitor)["event"] == zmq.EVENT_DISCONNECTED
            caller.disable_monitor()
        learner.send(0, order(1))
        assert link.receive(PATIENCE).serial == 1 and not caller.poll(0)
    greet(learner, link)


def test_stray_bytes_at_the_port_do_not_end_the_run(start, opened):
    learner, address = start("127.0.0.1")
    port = int(address.endpoint.rpartition(":")[2])
    for stray in (b"hello", b"\x01\x00\x06\x00hello", b"GET / HTTP/1.1\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as caller:
            caller.sendall(stray)
            assert learner.receive(0.05) is None
    greet(learner, opened(LearnerLink(address)))


def test_a_stale_address_does_not_reach_the_run_that_now_has_its_port(start, opened):
    earlier, stale = start("127.0.0.1")
    earlier.close()
    learner, address = start("127.0.0.1")
    learner.send(0, order(1))
    late = opened(LearnerLink(replace(stale, endpoint=address.endpoint)))
    late.send(Reply(0, 1, Failure("of the earlier run")))
    assert learner.receive(0.3) is None
    greet(learner, link := opened(LearnerLink(address)))
    assert link.receive(PATIENCE).serial == 1 and late.receive(0) is None


def test_a_remote_worker_imports_neither_tensorflow_nor_reverb():
    code = "import sys, rlhydra.workers.remote; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "zmq" in loaded and not {"tensorflow", "reverb"} & set(loaded)
