"""Reverb's port, seen from a second host. Both hosts are network namespaces of the test's own."""

import shutil
import subprocess
import sys

import pytest

SCENE = """
import socket, subprocess, sys, tempfile
import reverb
from rlhydra import reverb_server

def reaches(prefix, host, port):
    code = f"import socket; socket.create_connection(({host!r}, {port}), 2)"
    return subprocess.call([*prefix, sys.executable, "-c", code]) == 0

other = subprocess.Popen(["unshare", "-n", "sh", "-c", "echo; cat"], stdin=-1, stdout=-1)
other.stdout.readline()
there = ["nsenter", "-t", str(other.pid), "-n"]
for prefix, words in [
    ([], "link set lo up"),
    ([], f"link add here type veth peer name there netns {other.pid}"),
    ([], "addr add 192.0.2.1/24 dev here"),
    ([], "link set here up"),
    (there, "addr add 192.0.2.2/24 dev there"),
    (there, "link set there up"),
]:
    subprocess.run([*prefix, "ip", *words.split()], check=True)

stock = reverb.Server([reverb.Table.queue("a", 1)])
ours = reverb_server.start_server([reverb.Table.queue("a", 1)], tempfile.mkdtemp(dir="."))
filtered = socket.create_server(("", 0))
reverb_server.drop_outside_packets(filtered)
for port in (stock.port, ours.port, filtered.getsockname()[1]):
    print(reaches([], "127.0.0.1", port), reaches(there, "192.0.2.1", port))
"""


def test_reverb_is_reachable_from_loopback_only():
    isolate = ["unshare", "--user", "--map-root-user", "--net"]
    if not shutil.which("ip") or subprocess.run([*isolate, "true"]).returncode:
        pytest.skip("needs iproute2 and network namespaces")
    done = subprocess.run([*isolate, sys.executable, "-c", SCENE], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["True True", "True False", "True False"], done.stderr
