"""Where a learner can be reached."""

import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
from support import NUMPY, TESTS, isolated, result, tiny, train, unbroken
from two_hosts import HERE, HERE_IPV6

from rlhydra.engine.coordinator import Coordinator
from rlhydra.errors import SlurmError
from rlhydra.launchers.slurm.pool import learner_address
from rlhydra.runs.directory import RunDirectory
from rlhydra.tools.checking import site_probe

INTERFACES = {
    "both": ["fe80::1%both", "2001:db8::1", "198.51.100.1"],
    "only6": ["fe80::2%only6", "2001:db8::2"],
    "unset": ["fe80::3%unset"],
}


@pytest.fixture
def interfaces(monkeypatch):
    def entry(address):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return SimpleNamespace(family=family, address=address)

    listed = {name: list(map(entry, addresses)) for name, addresses in INTERFACES.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: listed)


@pytest.mark.parametrize(
    ("setting", "address"),
    [
        ("both", "198.51.100.1"),
        ("only6", "2001:db8::2"),
        ("2001:db8::7", "2001:db8::7"),
        ("198.51.100.7", "198.51.100.7"),
    ],
)
def test_an_address_may_be_ipv4_or_ipv6(setting, address, interfaces):
    assert learner_address(setting) == address


def test_an_interface_with_only_a_link_local_address_is_refused(interfaces):
    with pytest.raises(SlurmError, match="unset is neither an interface"):
        learner_address("unset")


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_the_site_checks_nodes_meet_at_either_kind_of_address(host, tmp_path):
    with ThreadPoolExecutor(1) as other_node:
        reached = other_node.submit(site_probe._connect, tmp_path)
        assert site_probe._listen(tmp_path, host) == reached.result()
    assert reached.result().rpartition(":")[0] == host


def test_a_run_on_one_machine_has_no_port_and_its_address_is_private(monkeypatch):
    def ports():
        connections = psutil.Process().net_connections("inet")
        return {each.laddr for each in connections if each.status == psutil.CONN_LISTEN}

    def looking_gather(self):
        answers = gather(self)
        mode = stat.S_IMODE(RunDirectory("run").address_file.stat().st_mode)
        seen.add((len(ports() - before), mode))
        return answers

    settings = (*NUMPY, "compute.workers=2")
    expected, before, seen, gather = result(unbroken(*settings)), ports(), set(), Coordinator.gather
    monkeypatch.setattr(Coordinator, "gather", looking_gather)
    assert result(train(*settings, "compute=local")) == expected
    assert seen == {(0, 0o600)}


@pytest.mark.parametrize("address", [HERE, HERE_IPV6])
def test_a_cut_link_between_learner_and_worker_changes_nothing(address):
    arguments = tiny(*NUMPY, "compute=local", "env.kwargs.sleep=0.003")
    scene = [*isolated("--net"), sys.executable, TESTS / "cut_link.py", address, *arguments]
    done = subprocess.run(scene, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert result(RunDirectory("run")) == result(unbroken(*NUMPY))
