"""A run directory: its layout, its config, its manifest and its one writer."""

import functools
import itertools
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import yaml

from rlhydra.config.changes import check_resumable
from rlhydra.config.compiler import keeping_compiler, with_compiler
from rlhydra.config.migrations import migrated
from rlhydra.config.parsing import convert, parse, to_plain
from rlhydra.config.schema import Compute, Config
from rlhydra.errors import ConfigError, DamagedRunError, RunDirectoryError
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.extension import begin_extension, end_extension, undo_extension
from rlhydra.runs.manifest import Manifest, Outcome
from rlhydra.runs.population import POPULATION_FILE
from rlhydra.runs.snapshot import Snapshot
from rlhydra.system.files import (
    current_folder,
    plain_name,
    read_bytes,
    replacing_folder,
    retried,
    write_json,
    write_text,
)
from rlhydra.system.locks import Lock

_RESERVED_BYTES = 1 << 16
_YAML = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class Job(msgspec.Struct, frozen=True):
    """job.json. It is not in the manifest, which belongs to the job once that is submitted."""

    id: str | None  # None while the run waits for one of the jobs whose names begin with `name`
    name: str
    idle_requeues: int = 0  # in a row, without a step made
    user: int | None = None
    run: str | None = None  # the directory that was submitted, which tells it from a copy
    log: str | None = None
    left: bool = False  # the job has done with this run, though it may go on with others

    @property
    def workers_name(self) -> str:
        """How the names of its workers' jobs begin."""
        return f"rlhydra-workers-{self.id}"


class _Inside:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, run: "RunDirectory", owner: type) -> Path:
        return run.path / self._name


class RunDirectory:
    config_file = _Inside("config.yaml")
    manifest_file = _Inside("run.json")
    metrics_file = _Inside("metrics.jsonl")
    tensorboard = _Inside("tensorboard")
    checkpoints = _Inside("checkpoints")
    policy = _Inside("policy")
    logs = _Inside("logs")
    learner_log = _Inside("logs/learner.log")
    console_log = _Inside("logs/console.log")
    address_file = _Inside(".learner-address")
    heartbeat_file = _Inside(".learner-heartbeat")
    job_file = _Inside("job.json")
    kill_file = _Inside(".killed")  # tells the queue that has the run to kill it
    _cancellation_file = _Inside(".cancelled")

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path).expanduser().absolute()
        self._anchor: Path | None = None
        self._lock = Lock(self._path / ".lock")

    @property
    def path(self) -> Path:
        if self._anchor and not _is_same(self._path, self._anchor):
            renamed = self._anchor.resolve()
            self._path = renamed if _is_same(renamed, self._anchor) else self._path
        return self._path

    @property
    def lock(self) -> Lock:
        """Held by the one writer."""
        self._lock.path = self.path / ".lock"
        return self._lock

    @contextmanager
    def following(self) -> Iterator[None]:
        """Meanwhile its paths follow the directory if it is renamed."""
        with plain_name(self._path) as self._anchor:
            try:
                yield
            finally:
                self._path, self._anchor = self.path, None

    def for_writing(self) -> "RunDirectory":
        """Under a name that holds throughout a write. Raises if the lock has been lost."""
        self._lock.require_kept()
        return RunDirectory(self._anchor) if self._anchor else self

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
        return retried(self.manifest_file.exists)

    def config(self) -> Config:
        return parse(self.stored_values())

    def stored_values(self) -> dict[str, Any]:
        """The config unchecked, for readers that lack the code of a user's agent."""
        try:
            values = yaml.load(read_bytes(self.config_file), _YAML)
        except (OSError, yaml.YAMLError) as error:
            raise DamagedRunError(f"Cannot read {self.config_file}: {error}") from None
        try:
            return migrated(values) | {"run_dir": str(self.path)}
        except (LookupError, TypeError, AttributeError):
            raise DamagedRunError(f"{self.config_file} holds no config") from None

    def compute(self) -> Compute:
        """Its placement, which can be read without the user's code."""
        return convert(self.stored_values()["compute"], Compute, "compute.")  # type: ignore[arg-type]

    def manifest(self) -> Manifest:
        return Manifest.read(self.manifest_file)

    def snapshot(self, name: str | None) -> Snapshot | None:
        """The one that its manifest or a stretch calls so."""
        return None if name is None else _snapshot(os.path.normpath(self.path.resolve() / name))

    def name_of(self, snapshot: Snapshot | None) -> str | None:
        return os.path.relpath(snapshot.file.resolve(), self.path.resolve()) if snapshot else None

    def users_folders(self) -> list[str]:
        """Where it found the user's modules, the folder that it was started in first."""
        manifest = self.manifest()
        with suppress(RunDirectoryError):
            if snapshot := self.snapshot(manifest.snapshot):
                return [manifest.working_directory, *snapshot.index.search_path]
        return [manifest.working_directory]

    def reach_users_modules(self) -> None:
        """Lets this process import the working copy of whatever the run could."""
        sys.path += [folder for folder in self.users_folders() if folder not in sys.path]

    @contextmanager
    def changing(self) -> Iterator[Manifest]:
        """Yields the manifest, and writes it afterwards. The caller holds the lock."""
        yield (manifest := self.for_writing().manifest())
        manifest.write(self.for_writing().manifest_file)

    @contextmanager
    def reserving_room(self) -> Iterator[None]:
        """Holds back enough of the disk to record afterwards that it was full."""
        reserve = self.for_writing().path / ".reserve"
        try:
            reserve.write_bytes(os.urandom(_RESERVED_BYTES))  # zeros might be compressed away
            yield
        finally:
            reserve.unlink(missing_ok=True)

    def check_accepts(self, config: Config) -> None:
        """Raises unless `config` may start or resume here. Writes nothing."""
        if self.exists():
            if not (manifest := self.manifest()).failed_at_once:
                check_resumable(self.config(), self._placed(config))
                if not manifest.covers(config.budget):
                    self._require_checkpoint(manifest)
        elif self.path.exists() and not self.path.is_dir():
            raise RunDirectoryError(f"run_dir: {self.path} is a file")
        elif taken := [path.name for path in self._outputs() if path.exists()]:
            raise DamagedRunError(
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
        if self.exists() and self.manifest().failed_at_once:
            self._forget_failed_start(config)
        config = self.as_stored(config)
        if self.exists():
            # A population's members are extended in each generation, and may fail for good.
            if self.manifest().finished and not (self.path.parent / POPULATION_FILE).exists():
                begin_extension(self.path, config.budget)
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

    def record_failure(self, error: str) -> None:
        """A failed extension gives way to the result that it began from."""
        with self.changing() as manifest:
            manifest.fail(error)
        with suppress(OSError):  # on a full disk it stays failed, and can be resumed
            if undo_extension(self.path, budget := manifest.budget):
                with self.changing() as manifest:
                    manifest.error = f"Its extension to {budget:,} failed: {error}"

    def record_finish(self, outcome: Outcome) -> None:
        with self.changing() as manifest:
            manifest.finish(outcome)
        end_extension(self.path)

    def job(self) -> Job | None:
        """The SLURM job that it was last given to. A copy of a run has none."""
        try:
            job = msgspec.json.decode(read_bytes(self.job_file), type=Job)
            submitted = Path(job.run or yaml.load(read_bytes(self.config_file), _YAML)["run_dir"])
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError, yaml.YAMLError):
            return None
        except (LookupError, TypeError):  # of a damaged config
            return job
        is_copy = submitted != self.path and submitted.is_dir()
        return None if is_copy and not _is_same(submitted, self.path) else job

    def record_job(self, job: Job) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        job = msgspec.structs.replace(job, run=str(self.path), user=os.getuid())
        write_json(self.job_file, msgspec.to_builtins(job))

    def leave_job(self, job: Job) -> None:
        """Unless the run has been given to another since."""
        if (now := self.job()) and (now.id, now.name) == (job.id, job.name):
            self.record_job(msgspec.structs.replace(now, left=True))

    def cancellation(self) -> str | None:
        """Why the run must not be started or requeued, if it must not."""
        try:
            return read_bytes(self._cancellation_file).decode(errors="replace")
        except FileNotFoundError:
            return None

    def mark_cancelled(self, reason: str) -> None:
        write_text(self._cancellation_file, reason)

    def forget_launch(self, asked_at: float) -> None:
        """For a command that was typed then. A cancellation that came later is meant for it."""
        self.job_file.unlink(missing_ok=True)
        self.kill_file.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            if not asked_at < self._cancellation_file.stat().st_mtime <= time.time():
                self._cancellation_file.unlink()

    def _require_checkpoint(self, manifest: Manifest) -> None:
        if manifest.cleaned:
            raise DamagedRunError(
                f"{self.path} cannot go on, since rlhydra clean has removed its replay. "
                "Begin a new run from its weights with init.run"
            )
        has_saved = manifest.finished or current_folder(self.policy / "latest").exists()
        if has_saved and not Checkpoints(self.checkpoints).folders():
            raise DamagedRunError(
                f"{self.path} cannot go on from step {manifest.progress:,}, since its checkpoints "
                "are gone. Restore them, or choose a new run_dir"
            )

    def _forget_failed_start(self, config: Config) -> None:
        """Unless it left something that this config can use: a source's weights, or pretraining."""
        try:
            check_resumable(self.config(), self._placed(config))
        except ConfigError:
            is_same = False
        else:
            is_same = True
        with self.changing() as manifest:
            if is_same and (manifest.seconds or manifest.source):
                return
            manifest.dataset_sha256, manifest.warnings = None, []
        for path in self._results():
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        if not is_same:
            self.manifest_file.unlink()

    def _placed(self, config: Config) -> Config:
        return msgspec.structs.replace(config, run_dir=str(self.path))

    def _write_config(self, config: Config) -> None:
        text = yaml.dump(to_plain(config), Dumper=_DUMPER, sort_keys=False, allow_unicode=True)
        write_text(self.config_file, text)

    def _results(self) -> list[Path]:
        return [self.metrics_file, self.tensorboard, self.checkpoints, self.policy]

    def _outputs(self) -> list[Path]:
        # With our lock file beside it, a lone config is what a kill inside `prepare` left.
        return self._results() if self.lock.path.exists() else [self.config_file, *self._results()]


@functools.lru_cache(maxsize=8)
def _snapshot(file: str) -> Snapshot:
    return Snapshot(Path(file))  # a sweep's runs share it, so it is read once


def _is_same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False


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
