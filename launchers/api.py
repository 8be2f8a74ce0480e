"""A run or a sweep as a function call, for scripts and notebooks."""

import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from rlhydra.backend.startup import (
    borrowed_tensorflow,
    environment_kept,
    tensorflow_can_start,
    threads_can_be_ours,
)
from rlhydra.config.composition import key_of, require_overrides
from rlhydra.config.parsing import to_plain
from rlhydra.config.schema import Config, InProcess
from rlhydra.errors import ConfigError, RlhydraError
from rlhydra.launchers.dispatch import launch
from rlhydra.launchers.objects import CURE, unimportable_keys, with_objects
from rlhydra.launchers.preflight import Preflight
from rlhydra.launchers.requested_config import requested_config
from rlhydra.launchers.single import launch_one
from rlhydra.launchers.stored_command import as_override
from rlhydra.launchers.terminal.console import say
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import scope_of
from rlhydra.system.files import Location
from rlhydra.system.opened_files import watching
from rlhydra.system.processes import python_command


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


def run(
    overrides: Sequence[str] = (),
    *,
    config_dir: Location | None = None,
    env: Callable[..., Any] | None = None,
    agent: Callable[..., Any] | None = None,
    encoder: Callable[..., Any] | None = None,
    torso: Callable[..., Any] | None = None,
    callbacks: Mapping[str, Any] | None = None,
) -> Run:
    """Trains or resumes as `python -m rlhydra.train` would. Raises unless the run finishes.

    `env`, `agent`, `encoder` and `torso` are classes or functions, as their `_target_` would name.
    `callbacks` are classes or objects, by name. If no module holds one, the run is in this process.
    """
    require_overrides(overrides, "rlhydra.run")
    texts = with_objects(overrides, callbacks, env=env, agent=agent, encoder=encoder, torso=torso)
    config = _placed_for_objects(requested_config(texts, config_dir))
    if config.compute.is_dry_run:
        raise ConfigError("compute.dry_run: rlhydra.run returns only a finished run")
    # The check imports the user's modules, which may read their data only then.
    with environment_kept(), watching():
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


def sweep(
    overrides: Sequence[str],
    directory: Location,
    *,
    config_dir: Location | None = None,
    env: Callable[..., Any] | None = None,
    agent: Callable[..., Any] | None = None,
    encoder: Callable[..., Any] | None = None,
    torso: Callable[..., Any] | None = None,
    callbacks: Mapping[str, Any] | None = None,
) -> Path:
    """As `python -m rlhydra.train -m`, also for a search. Raises unless every run finishes.

    Its runs have processes of their own, so each object must be held by a module. On SLURM it
    returns once they are submitted, unless `compute.wait=true`. Returns `directory`.
    """
    require_overrides(overrides, "rlhydra.sweep")
    texts = with_objects(overrides, callbacks, env=env, agent=agent, encoder=encoder, torso=torso)
    if keys := unimportable_keys({key_of(text): text for text in texts}):
        raise ConfigError(
            f"{keys[0]}: a sweep's processes cannot reach this object. {CURE}, or call "
            "rlhydra.run in a loop."
        )
    path = Path(directory).expanduser().absolute()
    flags = ["--config-dir", str(Path(config_dir).expanduser())] if config_dir else []
    words = ["-m", *flags, *texts, as_override("hydra.sweep.dir", path)]
    last_lines: deque[str] = deque(maxlen=20)
    with subprocess.Popen(
        python_command("rlhydra.train", words, ["", *sys.path]),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as command:
        try:
            for line in command.stdout or ():  # a notebook shows only what Python prints
                last_lines.append(line)
                say(line.rstrip())
        except KeyboardInterrupt:
            command.terminate()  # its runs save
            command.communicate()
            raise
    if command.returncode:
        kind = ConfigError if command.returncode == ConfigError.exit_code else RlhydraError
        raise kind("".join(last_lines).strip().removeprefix("Error: "))
    return path


def _placed_for_objects(config: Config) -> Config:
    """In this process, if it has objects that no other could find. That changes no result."""
    if not (keys := unimportable_keys(to_plain(config))):
        return config
    if not _can_be_here(config) or config.compute.on_slurm or config.env.is_remote:
        raise ConfigError(
            f"{keys[0]}: only this process has this object, but SLURM, env.own_process, "
            f"env.python, compute.strategy and a call from a thread each need another. {CURE}."
        )
    if not threads_can_be_ours():
        raise ConfigError(
            f"{keys[0]}: only this process has this object, but TensorFlow already runs here with "
            f"threads that would change the result. {CURE}; or start afresh, and train first."
        )
    settings = {name: getattr(config.compute, name) for name in InProcess.__struct_fields__}
    return msgspec.structs.replace(config, compute=InProcess(**settings))


def _belongs_here(config: Config) -> bool:
    """Elsewhere, a run neither disturbs the caller's TensorFlow nor depends on it."""
    can_be = _can_be_here(config) and not (config.compute.on_slurm or config.compute.local_workers)
    return can_be and (bool(unimportable_keys(to_plain(config))) or tensorflow_can_start())


def _can_be_here(config: Config) -> bool:
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and config.compute.strategy == "none"
