"""A run directory: its layout, its config, its manifest and its one writer."""

import itertools
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import yaml

from rlhydra.config.changes import check_resumable
from rlhydra.config.compiler import keeping_compiler, with_compiler
from rlhydra.config.migrations import migrated
from rlhydra.config.parsing import parse, to_plain
from rlhydra.config.schema import Config
from rlhydra.errors import RunDirectoryError
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.manifest import Manifest
from rlhydra.system.files import replacing_folder, write_json, write_text
from rlhydra.system.locks import Lock

_RESERVED_BYTES = 1 << 16
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Job(msgspec.Struct, frozen=True):
    id: str
    name: str
    idle_requeues: int = 0  # in a row, without a step made

    @property
    def workers_name(self) -> str:
        return f"rlhydra-workers-{self.id}"


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.config_file = self.path / "config.yaml"
        self.manifest_file = self.path / "run.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.policy = self.path / "policy"
        self.logs = self.path / "logs"
        self.learner_log = self.logs / "learner.log"
        self.address_file = self.path / ".learner-address"
        self.heartbeat_file = self.path / ".learner-heartbeat"
        self.console_log = self.logs / "console.log"
        self.lock = Lock(self.path / ".lock")  # held by the one writer
        self._job_file = self.path / "job.json"
        self._cancellation_file = self.path / ".cancelled"

    @classmethod
    def for_config(cls, config: Config) -> "RunDirectory":
        """The config's `run_dir`, or a new directory that no other run can have."""
        if config.run_dir is not None:
            return cls(config.run_dir)
        label = re.sub(r"[^\w.-]+", "-", f"{config.agent.name}_{config.env.name}")[:100]
        return cls(new_directory(label))

    def worker_log(self, index: int) -> Path:
        return self.logs / f"worker-{index}.log"

    def exists(self) -> bool:
        return self.manifest_file.exists()

    def config(self) -> Config:
        return parse(self.stored_values())

    def stored_values(self) -> dict[str, Any]:
        """The config unchecked, for readers that lack the code of a user's agent."""
        try:
            values = yaml.load(self.config_file.read_bytes(), _YAML_LOADER)
        except (OSError, yaml.YAMLError) as error:
            raise RunDirectoryError(f"Cannot read {self.config_file}: {error}") from None
        try:
            return migrated(values) | {"run_dir": str(self.path)}
        except (LookupError, TypeError, AttributeError):
            raise RunDirectoryError(f"{self.config_file} holds no config") from None

    def manifest(self) -> Manifest:
        return Manifest.read(self.manifest_file)

    def reach_users_modules(self) -> None:
        """Lets this process import what the run could from the folder that it was started in."""
        sys.path.append(self.manifest().working_directory)

    @contextmanager
    def changing(self) -> Iterator[Manifest]:
        """Yields the manifest, and writes it afterwards. The caller holds the lock."""
        yield (manifest := self.manifest())
        manifest.write(self.manifest_file)

    @contextmanager
    def reserving_room(self) -> Iterator[None]:
        """Holds back enough of the disk to record afterwards that it was full."""
        reserve = self.path / ".reserve"
        try:
            reserve.write_bytes(os.urandom(_RESERVED_BYTES))  # zeros might be compressed away
            yield
        finally:
            reserve.unlink(missing_ok=True)

    def check_accepts(self, config: Config) -> None:
        """Raises unless `config` may start or resume here. Writes nothing."""
        if self.exists():
            self.manifest()
            check_resumable(self.config(), self._placed(config))
        elif self.path.exists() and not self.path.is_dir():
            raise RunDirectoryError(f"run_dir: {self.path} is a file")
        elif taken := [path.name for path in self._outputs() if path.exists()]:
            raise RunDirectoryError(
                f"run_dir: {self.path} has no run.json, but holds {', '.join(taken)}, "
                "which a new run would overwrite"
            )

    def is_finished(self, config: Config) -> bool:
        """Whether the run has ended at the budget of `config`, or early and for good."""
        return self.exists() and self.manifest().covers(config.budget)

    def prepare(self, config: Config) -> None:
        """Makes this a pending run of `config`. The caller holds the lock."""
        self.check_accepts(config)
        self.logs.mkdir(exist_ok=True)
        for leftover in self.path.glob(".run.json.*.partial"):  # of a kill
            leftover.unlink()
        config = self.as_stored(config)
        if self.exists():
            with self.changing() as manifest:
                manifest.reopen(config.budget)
            self._write_config(config)
        else:
            self._write_config(config)
            Manifest.new(config.budget).write(self.manifest_file)

    def become_copy_of(self, parent: "RunDirectory", config: Config) -> None:
        """Drops all that is here, to go on from the parent's newest checkpoint under `config`."""
        config = keeping_compiler(parent.config(), self._placed(config))
        with self.lock.held(), replacing_folder(self.path) as folder:
            copy = RunDirectory(folder)
            Checkpoints(parent.checkpoints).copy_newest(copy.checkpoints)
            shutil.copytree(parent.policy, copy.policy)
            shutil.copy(parent.metrics_file, copy.metrics_file)
            msgspec.structs.replace(parent.manifest(), wandb_id=None).write(copy.manifest_file)
            copy._write_config(config)

    def as_stored(self, config: Config) -> Config:
        """With this directory, and with the compiler that `auto` has been settled as."""
        config = self._placed(config)
        return keeping_compiler(self.config(), config) if self.exists() else config

    def store_compiler(self, compiler: str) -> None:
        """Settles `auto`, for the rest of the run."""
        if (config := self.config()).train.compiler == "auto":
            self._write_config(with_compiler(config, compiler))

    def job(self) -> Job | None:
        """The SLURM job that it was last given to."""
        try:
            return msgspec.json.decode(self._job_file.read_bytes(), type=Job)
        except FileNotFoundError:
            return None

    def record_job(self, job: Job) -> None:
        # Not in the manifest, which belongs to the job from the moment that it is submitted.
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(self._job_file, msgspec.to_builtins(job))

    def cancellation(self) -> str | None:
        """Why the run must not be started or requeued, if it must not."""
        try:
            return self._cancellation_file.read_text()
        except FileNotFoundError:
            return None

    def mark_cancelled(self, reason: str) -> None:
        write_text(self._cancellation_file, reason)

    def forget_launch(self) -> None:
        self._job_file.unlink(missing_ok=True)
        self._cancellation_file.unlink(missing_ok=True)

    def _placed(self, config: Config) -> Config:
        return msgspec.structs.replace(config, run_dir=str(self.path))

    def _write_config(self, config: Config) -> None:
        text = yaml.safe_dump(to_plain(config), sort_keys=False, allow_unicode=True)
        write_text(self.config_file, text)

    def _outputs(self) -> list[Path]:
        outputs = [self.metrics_file, self.tensorboard, self.checkpoints, self.policy]
        # With our lock file beside it, a lone config is what a kill inside `prepare` left.
        return outputs if self.lock.path.exists() else [self.config_file, *outputs]


def new_directory(label: str) -> Path:
    """Creates outputs/DATE/TIME_label, numbered if that is taken."""
    stem = f"outputs/{time.strftime('%Y-%m-%d/%H-%M-%S')}_{label}"
    for attempt in itertools.count(1):
        path = Path(stem if attempt == 1 else f"{stem}_{attempt}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RunDirectoryError(f"Cannot create {path.parent}: {error}") from None
        try:
            path.mkdir()
        except FileExistsError:
            continue
        break
    return path
