"""Reverb's port, seen from a second host. Both hosts are network namespaces of the test's own."""

import subprocess
import sys

from support import isolated

SCENE = """
import socket, subprocess, sys, tempfile
import reverb
from two_hosts import HERE, second_host
from rlhydra.backend import reverb_server

def reaches(prefix, host, port):
    code = f"import socket; socket.create_connection(({host!r}, {port}), 2)"
    return subprocess.call([*prefix, sys.executable, "-c", code]) == 0

with second_host() as there:
    stock = reverb.Server([reverb.Table.queue("a", 1)])
    ours = reverb_server.start_server([reverb.Table.queue("a", 1)], tempfile.mkdtemp(dir="."))
    filtered = socket.create_server(("", 0))
    reverb_server.drop_outside_packets(filtered)
    for port in (stock.port, ours.port, filtered.getsockname()[1]):
        print(reaches([], "127.0.0.1", port), reaches(there, HERE, port))
"""


def test_reverb_is_reachable_from_loopback_only():
    scene = [*isolated("--net"), sys.executable, "-c", SCENE]
    done = subprocess.run(scene, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["True True", "True False", "True False"], done.stderr
