"""A run as a function call, for scripts and notebooks."""

import os
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rlhydra.backend.startup import (
    borrowed_tensorflow,
    environment_kept,
    tensorflow_can_start,
)
from rlhydra.config.composition import require_overrides
from rlhydra.config.parsing import flatten, to_plain
from rlhydra.config.schema import Config, Local, Slurm
from rlhydra.errors import ConfigError, RlhydraError
from rlhydra.launchers.dispatch import launch
from rlhydra.launchers.preflight import Preflight
from rlhydra.launchers.requests import requested_config
from rlhydra.launchers.single import launch_one
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import scope_of


@dataclass(frozen=True)
class Run(os.PathLike[str]):
    """A finished run, as its run.json has it. It serves wherever its path would."""

    path: Path
    status: str
    env_steps: int
    updates: int
    eval_return: float | None
    weights_sha256: str

    def __fspath__(self) -> str:
        return str(self.path)


def run(overrides: Sequence[str] = ()) -> Run:
    """Trains or resumes as `python -m rlhydra.train` would. Raises unless the run finishes."""
    require_overrides(overrides, "rlhydra.run")
    config = requested_config(overrides)
    if isinstance(config.compute, Slurm) and config.compute.dry_run:
        raise ConfigError("compute.dry_run: rlhydra.run returns only a finished run")
    with environment_kept():
        (preflight := Preflight()).check([config])
        directory = RunDirectory.for_config(config)
        config = msgspec.structs.replace(config, run_dir=str(directory.path))
        if _belongs_here(config):
            with borrowed_tensorflow():
                exit_code = launch_one(config)
        else:
            exit_code = launch([config], scope_of(directory.path), True, preflight)
    if exit_code == 128 + signal.SIGINT:
        raise KeyboardInterrupt
    manifest = directory.manifest()
    if not manifest.finished or (exit_code and manifest.error):
        cause = manifest.error or "Call again with this run_dir to go on."
        raise RlhydraError(f"{directory.path} is {manifest.status}. {cause}")
    facts = ("status", "env_steps", "updates", "eval_return", "weights_sha256")
    return Run(directory.path, *(getattr(manifest, fact) for fact in facts))


def _belongs_here(config: Config) -> bool:
    """Elsewhere, a run neither disturbs the caller's TensorFlow nor depends on it."""
    values = flatten(to_plain(config)).values()
    only_here = any(str(value).startswith("__main__.") for value in values)
    return (
        not isinstance(config.compute, Local)
        and config.compute.strategy == "none"
        and threading.current_thread() is threading.main_thread()
        and (only_here or tensorflow_can_start())
    )
