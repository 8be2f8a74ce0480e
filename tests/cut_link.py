"""A run whose worker is on a second host, with the link cut twice. Run in a network namespace.

Its arguments are the learner's address, and then the overrides of a run with the NumPy agent.
"""

import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

from two_hosts import HERE_IPV6, second_host

from rlhydra import Callback
from rlhydra.config.composition import compose_config
from rlhydra.engine.assembly import train
from rlhydra.engine.inputs import read_inputs
from rlhydra.runs.data_changes import DataTracker
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.input_record import Code
from rlhydra.system.opened_files import Watch

CUT_AT, CUT_SECONDS = (200, 400), 3
times = {}


def link(state):
    subprocess.run(["ip", "link", "set", "here", state], check=True)
    if state == "up":  # a link that goes down loses its IPv6 address
        subprocess.run(f"ip addr replace {HERE_IPV6}/64 dev here nodad".split(), check=True)


def show(run):
    times[progress := run.progress] = time.monotonic()
    if progress in CUT_AT:
        if progress == CUT_AT[1]:  # this time, connections time out instead of waiting
            for prefix in ([], there):
                setting = "echo 1 > /proc/sys/net/ipv4/tcp_retries2"
                subprocess.run([*prefix, "sh", "-c", setting], check=True)
        link("down")
        threading.Timer(CUT_SECONDS, link, ["up"]).start()


config = compose_config(sys.argv[2:])
run = RunDirectory(config.run_dir)
with second_host() as there, run.lock.held():
    run.prepare(config)
    worker = subprocess.Popen(
        [*there, sys.executable, "-m", "rlhydra.launchers.roles.worker_process", "run", "0"]
    )
    try:
        host = SimpleNamespace(
            public_address=sys.argv[1], parts=1, stop_requested=False, supervise=lambda heard: None
        )
        display = Callback()
        display.on_iteration = show
        data = DataTracker(config, run, Watch())
        outcome = train(config, run, read_inputs(config), Code(0), data, host, display)
        with run.changing() as manifest:
            manifest.finish(outcome)
        assert Path(f"/proc/{worker.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    finally:
        worker.kill()
for step in CUT_AT:
    assert times[step + 60] - times[step] >= CUT_SECONDS, "the cut did not hold the run up"
