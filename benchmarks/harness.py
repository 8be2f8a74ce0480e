"""What the benchmarks share: starting rlhydra and its peers, and printing what they made."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.metrics import Row, read_rows
from rlhydra.system.machine import cpu_model, usable_cores

HERE = Path(__file__).parent


def command_line(description: str | None, peers: bool = False) -> argparse.ArgumentParser:
    print(f"On {usable_cores()} cores of {cpu_model()}")
    parser = argparse.ArgumentParser(description=description)
    if peers:
        parser.add_argument("--peers", required=True, help="the Python that has the peers")
    return parser


def start_command(source: Path | None, arguments: str, cores: int | None = None) -> psutil.Popen:
    command = [sys.executable, "-m", "rlhydra.train", *arguments.split()]
    if cores:
        chosen = sorted(os.sched_getaffinity(0))[:cores]
        command = ["taskset", "--cpu-list", ",".join(map(str, chosen)), *command]
    source = source or HERE.parent
    variables = os.environ | {"PYTHONPATH": f"{source}{os.pathsep}{HERE}"}
    return psutil.Popen(command, stdout=subprocess.DEVNULL, env=variables, cwd=source)


@contextmanager
def training(
    overrides: str, source: Path | None = None, cores: int | None = None
) -> Iterator[tuple[psutil.Popen, RunDirectory]]:
    """The command that a user would type, in the background. `source` is another checkout."""
    with (
        tempfile.TemporaryDirectory() as folder,
        start_command(source, f"{overrides} run_dir={folder}", cores) as process,
    ):
        try:
            yield process, RunDirectory(folder)
        finally:
            if process.poll() is None:
                process.terminate()


def first_row(process: psutil.Popen, run: RunDirectory, wanted: Callable[[Row], bool]) -> Row:
    """Returns as soon as the run has written such a row."""
    while True:
        ended = process.poll() is not None
        if found := next(filter(wanted, read_rows(run.metrics_file)), None):
            return found
        if ended:
            raise LookupError(f"the run ended without such a row, with code {process.returncode}")
        time.sleep(0.1)


def ask_peer(python: str, script: str, job: dict[str, Any], **variables: str) -> Any:
    """The script takes `job` as JSON, and prints JSON as its last line."""
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(python).absolute(), HERE / script, json.dumps(job)]
        environment = os.environ | variables
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    *said, answer = done.stdout.splitlines()
    for line in said:
        if line.startswith("Rejax"):
            print(line)
    return json.loads(answer)


def print_speeds(title: str, unit: str, speeds: dict[str, list[float]]) -> None:
    ours = statistics.median(speeds["rlhydra"])
    print(f"\n| {title} | {unit} in each round | rlhydra's median over this one |")
    print("| --- | --- | --- |")
    for name, values in speeds.items():
        rounds = ", ".join(f"{value:,.0f}" for value in values)
        print(f"| {name} | {rounds} | {ours / statistics.median(values):.2f} |", flush=True)
