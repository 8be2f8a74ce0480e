"""A run directory: its config, its manifest, and what may start or go on in it."""

import functools
import hashlib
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
from rlhydra.config.parsing import convert, parse, to_plain
from rlhydra.config.schema import Compute, Config
from rlhydra.config.secret_references import revealed
from rlhydra.errors import ConfigError, DamagedRunError, RunDirectoryError
from rlhydra.redaction import remember
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.extension import (
    begin_extension,
    end_extension,
    failed_extension,
    undo_extension,
)
from rlhydra.runs.launch_record import LaunchRecord
from rlhydra.runs.manifest import Manifest, Outcome
from rlhydra.runs.migrate import migrated_config
from rlhydra.runs.population import POPULATION_FILE
from rlhydra.runs.snapshot import Snapshot
from rlhydra.system.files import (
    current_folder,
    read_bytes,
    replacing_folder,
    retried,
    write_bytes,
    write_text,
)

_RESERVED_BYTES = 1 << 16
_YAML = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class RunDirectory(LaunchRecord):
    @classmethod
    def for_config(cls, config: Config) -> "RunDirectory":
        """The config's `run_dir`, or a new directory that no other run can have."""
        if config.run_dir is not None:
            return cls(config.run_dir)
        label = re.sub(r"[^\w.-]+", "-", f"{config.agent.name}_{config.env.name}")[:100]
        return cls(new_directory(label))

    def exists(self) -> bool:
        return retried(self.manifest_file.exists)

    def config(self) -> Config:
        return parse(self.stored_values())

    def config_to_resume(self) -> Config:
        """Its own, or that of an extension that has failed."""
        attempt = self.failed_extension()
        if attempt and (asked := RunDirectory(attempt)).config_file.exists():
            return self._placed(asked.config())
        return self.config()

    def failed_extension(self) -> Path | None:
        """The folder that holds its progress."""
        manifest = self.manifest()
        return failed_extension(self.path, manifest.progress) if manifest.finished else None

    def stored_values(self) -> dict[str, Any]:
        """The config unchecked, for readers that lack the code of a user's agent."""
        try:
            values = yaml.load(read_bytes(self.config_file), _YAML)
        except (OSError, yaml.YAMLError) as error:
            raise DamagedRunError(f"Cannot read {self.config_file}: {error}") from None
        try:
            remember(values := migrated_config(values))
            return values | {"run_dir": str(self.path)}
        except (LookupError, TypeError, AttributeError):
            raise DamagedRunError(f"{self.config_file} holds no config") from None

    def compute(self) -> Compute:
        """Its placement, which can be read without the user's code."""
        return convert(self.stored_values()["compute"], Compute, "compute.")  # type: ignore[arg-type]

    def env_set(self) -> dict[str, str]:
        """The variables that each of its processes gets."""
        return dict(revealed(self.stored_values()["env_set"]))

    def uses_tensorflow(self) -> bool:
        """Without parsing the config, which would read the agent's source."""
        return bool(self.stored_values()["agent"]["traits"].get("tensorflow", True))

    def manifest(self) -> Manifest:
        return Manifest.read(self.manifest_file)

    def snapshot(self, name: str | None) -> Snapshot | None:
        """The one that its manifest or its record of inputs calls so."""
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
    def reserving_disk_space(self) -> Iterator[None]:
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
                if config.origin.files is not None:  # a stored config has none
                    manifest.origin = config.origin
            self._write_config(config)
        else:
            self._write_config(config)
            Manifest.new(config.budget, config.origin).write(self.manifest_file)
        if config.init.replay and (source := self.awaited_source()):
            source.note_taker(self.path)

    def awaited_source(self) -> "RunDirectory | None":
        """The run whose replay this one has yet to take."""
        init = self.stored_values()["init"]
        if not init["replay"] or Checkpoints(self.checkpoints).folders():
            return None
        folder = self.manifest().working_directory
        return RunDirectory(Path(folder, Path(init["run"]).expanduser()))

    def note_taker(self, taker: Path) -> None:
        """So that `rlhydra clean` finds a run or a search, anywhere, that needs this replay."""
        with suppress(OSError):  # another user's run may be read-only
            self.takers_folder.mkdir(exist_ok=True)
            path = os.fsencode(taker.resolve())
            write_bytes(self.takers_folder / hashlib.sha256(path).hexdigest()[:16], path)

    def takers(self) -> list[Path]:
        """Those that have ever been noted."""
        return [Path(os.fsdecode(read_bytes(file))) for file in self.takers_folder.glob("[!.]*")]

    def become_copy_of(self, parent: "RunDirectory", config: Config) -> None:
        """Drops all that is here, to go on from the parent's newest checkpoint under `config`."""
        config = keeping_compiler(parent.config(), self._placed(config))
        with self.lock.held(), replacing_folder(self.path) as folder:
            copy = RunDirectory(folder)
            Checkpoints(parent.checkpoints).copy_newest(copy.checkpoints)
            for path in (
                parent.policy,
                parent.metrics_file,
                parent.inputs_file,
                parent.written_folder,
            ):
                if path.exists():
                    (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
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

    def record_failure(self, error: str, not_finite_at: int | None = None) -> None:
        """A failed extension gives way to the result that it began from."""
        with self.changing() as manifest:
            manifest.fail(error)
            manifest.not_finite_at = not_finite_at
        with suppress(OSError):  # on a full disk it stays failed, and can be resumed
            if undo_extension(self.path, budget := manifest.budget):
                with self.changing() as manifest:
                    manifest.error = f"Its extension to {budget:,} failed: {error}"
                    manifest.not_finite_at = not_finite_at

    def record_finish(self, outcome: Outcome) -> None:
        with self.changing() as manifest:
            manifest.finish(outcome)
        end_extension(self.path)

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
            if not (is_same and manifest.inputs.refused):  # its data may have been mended
                manifest.inputs.forget_data(keep_dataset=is_same and manifest.seconds > 0)
            if is_same and (manifest.seconds or manifest.inputs.source):
                return
            manifest.warnings = []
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
        return [
            self.metrics_file,
            self.observed_file,
            self.tensorboard,
            self.checkpoints,
            self.policy,
        ]

    def _outputs(self) -> list[Path]:
        # With our lock file beside it, a lone config is what a kill inside `prepare` left.
        if self.lock.path.exists():
            return self._results()
        return [self.config_file, *([] if self.job() else [self.job_file]), *self._results()]


@functools.lru_cache(maxsize=8)
def _snapshot(file: str) -> Snapshot:
    return Snapshot(Path(file))  # a sweep's runs share it, so it is read once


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
