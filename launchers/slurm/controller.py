"""The command of a search or a population as a small job of its own."""

import os
import re
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from rlhydra.config.schema import Compute, Section, Slurm, WorkerJob
from rlhydra.config.types import Line, Positive, PositiveInt
from rlhydra.errors import ConfigError
from rlhydra.launchers.slurm.sbatch import Request, own_job
from rlhydra.launchers.stored_command import sweep_command
from rlhydra.runs.launch_record import LaunchRecord
from rlhydra.runs.snapshot import Snapshot, UnpackedCode
from rlhydra.runs.sweep import sweep_description
from rlhydra.system.processes import Child

_SNAPSHOT_VARIABLE = "RLHYDRA_CONTROLLER_SNAPSHOT"
_FOLDER_FLAGS = ("--config-dir", "-cd", "--config-path", "-cp")


class ControllerSettings(Section, frozen=True):
    """hydra.sweeper.controller."""

    job: bool = False
    partition: Line | None = None
    time_minutes: PositiveInt | None = None
    memory_gb: Positive | None = 2
    sbatch: dict[str, Line | int | float | bool] = msgspec.field(default_factory=dict)


def controller_request(
    own: ControllerSettings, runs: Compute, sweep: Path, snapshot: Snapshot | None = None
) -> Request:
    if not isinstance(runs, Slurm):
        raise ConfigError("hydra.sweeper.controller.job: needs compute=slurm")
    if runs.max_queued == 1:
        raise ConfigError("compute.max_queued=1 leaves no room beside the controller's job")
    resources = WorkerJob(
        partition=own.partition or runs.partition,
        account=runs.account,
        qos=runs.qos,
        constraint=None,
        time_minutes=own.time_minutes or runs.time_minutes,
        cpus=1,
        memory_gb=own.memory_gb,
        setup=runs.setup,
        sbatch=own.sbatch,
    )
    return Request(
        name=f"rlhydra-controller-{secrets.token_hex(4)}",
        resources=resources,
        signal_seconds=min(runs.signal_seconds, resources.time_minutes * 30),
        arguments=["controller", str(sweep), *([str(snapshot.file)] if snapshot else [])],
        log_folder=sweep / "logs" / "slurm",
        cluster=runs.cluster,
        snapshot=snapshot,
    )


def in_controller_job() -> bool:
    return _SNAPSHOT_VARIABLE in os.environ


def controllers_snapshot() -> Snapshot | None:
    """The code that the command was typed with."""
    return Snapshot(Path(file)) if (file := os.environ.get(_SNAPSHOT_VARIABLE)) else None


@contextmanager
def running_controller(sweep: Path, snapshot: str | None) -> Iterator["subprocess.Popen[bytes]"]:
    """In the job: the sweep's command, with the modules and configs that it was typed with."""
    job, folder = own_job(), sweep_description(sweep)["working_directory"]
    log = sweep / "logs" / "slurm" / f"{job.id}.log"
    LaunchRecord(sweep).record_job(msgspec.structs.replace(job, log=str(log)))
    arguments, search_path = sweep_command(sweep), [folder, *sys.path]
    with ExitStack() as stack:
        if snapshot:
            mirror = stack.enter_context(Snapshot(Path(snapshot)).unpacked())
            arguments = _with_configs_of(mirror, arguments, folder)
            search_path = mirror.search_path()
        variables = {_SNAPSHOT_VARIABLE: snapshot or ""}
        child = Child("rlhydra.train", arguments, log, folder, search_path, variables)
        stack.callback(child.kill)
        yield child.process


def _with_configs_of(mirror: UnpackedCode, arguments: list[str], folder: str) -> list[str]:
    def stored(path: str) -> str:
        copy = mirror.place(Path(folder, path).expanduser().resolve())
        return str(copy) if copy.is_dir() else path

    changed = []
    for before, text in zip(["", *arguments], arguments, strict=False):
        flag, _, value = text.partition("=")
        if before in _FOLDER_FLAGS:
            text = stored(text)
        elif flag in _FOLDER_FLAGS and value:
            text = f"{flag}={stored(value)}"
        elif flag == "hydra.searchpath":
            text = re.sub(r"(?<=file://)[^,\]'\"]+", lambda found: stored(found[0]), text)
        changed.append(text)
    return changed
