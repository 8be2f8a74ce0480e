"""Runs a learner in this process, from taking its directory to recording how it ended."""

import logging
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from hydra.core.utils import env_override

from rlhydra.backend.startup import device_name, start_tensorflow
from rlhydra.config.parsing import to_plain
from rlhydra.config.schema import Config, Local, SlurmDistributed
from rlhydra.config.secret_references import revealed, secrets_notice
from rlhydra.engine.coordinator import Stopped
from rlhydra.engine.inputs import (
    Inputs,
    check_accepts,
    found_data,
    read_inputs,
    try_inputs,
)
from rlhydra.engine.kept import Kept
from rlhydra.errors import NotFiniteError, RlhydraError, RunDirectoryError, WorkerError
from rlhydra.launchers.local.worker_pool import LocalPool, parts_for
from rlhydra.launchers.signals import StopRequest, stop_signals
from rlhydra.launchers.supervision import Pool, Supervisor
from rlhydra.launchers.terminal.console import say, say_once, stderr_to, summary
from rlhydra.launchers.terminal.display import Display
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.code_changes import CodeChanges
from rlhydra.runs.data_changes import DataTracker, require_same_data
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.input_record import Code
from rlhydra.runs.manifest import Outcome
from rlhydra.runs.provenance import versions
from rlhydra.runs.snapshot import Snapshot
from rlhydra.runs.sources import Sources
from rlhydra.runs.sweep import scope_of
from rlhydra.system.files import disk_full_message, use_real_names
from rlhydra.system.locks import PATIENCE_SECONDS, LockLostError
from rlhydra.system.machine import usable_cores
from rlhydra.system.opened_files import Watch, watching

_LOOK_SECONDS = 1.0
_NO_GPU = (
    "compute.gpus is set, but TensorFlow sees no GPU. Install rlhydra[gpu], or load CUDA 12 and "
    "cuDNN 8 in compute.setup; or set compute.gpus=0. TensorFlow's own words are in {}"
)
log = logging.getLogger(__name__)


@dataclass
class _Host:
    stop: StopRequest
    directory: RunDirectory
    supervisor: Supervisor | None = None
    public_address: str | None = None
    parts: int = 1
    _look_at: float = 0.0

    @property
    def stop_requested(self) -> bool:
        # `rlhydra cancel` cannot signal a process on another node, or one that is still starting.
        if self.stop.received is None and time.monotonic() > self._look_at:
            self._look_at = time.monotonic() + _LOOK_SECONDS
            if self.directory.cancellation() is not None:
                self.stop.received = signal.SIGTERM
        return self.stop.received is not None

    def supervise(self, last_heard: Mapping[int, float]) -> None:
        if self.supervisor:
            self.supervisor.supervise(last_heard)


def run_here(
    config: Config,
    cores: int | None = None,
    lock_patience: float = PATIENCE_SECONDS,
    *,
    queued: bool = False,
    asked_at: float | None = None,
    kept: Kept | None = None,
) -> int:
    """Starts or resumes the run. Returns 0, or 128 plus the signal that interrupted it.

    A `queued` run has had its code stored. One that a user `asked_at` some time to run here loses
    its job, and any cancellation from before then.
    """
    with env_override(revealed(config.env_set)), watching(inherit=True) as watch:
        return _run(config, watch, cores, lock_patience, queued, asked_at, kept)


def _run(
    config: Config,
    watch: Watch,
    cores: int | None,
    lock_patience: float,
    queued: bool,
    asked_at: float | None,
    kept: Kept | None,
) -> int:
    if config.run_dir is not None:
        directory = RunDirectory(config.run_dir)
        check_accepts(directory, config)
        if directory.is_finished(config):
            say(summary(directory))
            return 0
    if not queued:
        say_once(secrets_notice(to_plain(config)))
    sources = Sources(sys.path).add(to_plain(config)) if config.checkpoint.code else None
    inputs = try_inputs(config)
    cores = cores or config.compute.cores or usable_cores()
    directory = RunDirectory.for_config(config)
    with (
        stop_signals() as stop,
        _naming_a_full_disk(directory),
        directory.lock.held(lock_patience),
        directory.following(),
    ):
        if directory.is_finished(config):  # by the process that we have waited for
            return 0
        if not queued:  # nobody is there to be told, so a queued run records the cause below
            require_same_data(directory, config, found_data(config, inputs), watch)
        directory.prepare(config)
        if asked_at is not None:
            directory.forget_launch(asked_at)
        config = directory.as_stored(config)
        try:
            with _naming_a_full_disk(directory), directory.reserving_disk_space():
                with directory.changing() as manifest:
                    if not (queued and manifest.snapshot):
                        manifest.snapshot = _store_code(directory, sources)
                    manifest.start()
                    manifest.memory_bytes = inputs and inputs.memory_bytes(config)
                say(f"Training {config.agent.name} on {config.env.name} in {directory.path}")
                outcome = _train(
                    config, _Host(stop, directory), inputs, sources, watch, cores, kept
                )
            directory.record_finish(outcome)
        except Stopped:
            with directory.changing() as manifest:
                manifest.interrupt()
        except LockLostError:
            raise
        except Exception as error:
            known = isinstance(error, RlhydraError)
            update = error.update if isinstance(error, NotFiniteError) else None
            directory.record_failure(str(error) if known else traceback.format_exc(), update)
            say(summary(directory))
            raise
        say(summary(directory))
        return 0 if directory.manifest().finished else stop.exit_code


def _store_code(directory: RunDirectory, sources: Sources | None) -> str | None:
    if sources is None:
        return None
    if changes := CodeChanges().add(directory, sources):
        say(changes.notice(directory.path))
    return directory.name_of(Snapshot.store(sources, scope_of(directory.path)))


@contextmanager
def _naming_a_full_disk(directory: RunDirectory) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        use_real_names(error)
        if isinstance(error, WorkerError) or not (words := disk_full_message(error)):
            raise
        saved = Checkpoints(directory.checkpoints).folders()
        kept = f"from checkpoint {saved[-1].name}" if saved else "from step 0, having no checkpoint"
        raise RunDirectoryError(
            f"The disk is full ({words}) at {directory.path} or in {tempfile.gettempdir()}. "
            f"Make room and resume; the run will go on {kept}."
        ) from None


def _train(
    config: Config,
    host: _Host,
    inputs: Inputs | None,
    sources: Sources | None,
    watch: Watch,
    cores: int,
    kept: Kept | None,
) -> Outcome:
    directory, display = host.directory, Display(config)
    if host.stop_requested:
        raise Stopped
    with stderr_to(directory.learner_log), display.showing(), ExitStack() as stack:
        try:
            inputs = inputs or read_inputs(config)
            data = DataTracker(config, directory, watch)
            changes = data.start(found_data(config, inputs), sources.models if sources else ())
            inputs = inputs._replace(warnings=[*inputs.warnings, *changes])
            directory.address_file.unlink(missing_ok=True)
            if isinstance(settings := config.compute, Local) and config.has_worker_processes:
                host.parts = parts_for(config, cores, inputs.memory_bytes(config))
                pool = stack.enter_context(closing(_start_workers(settings, directory, host.parts)))
                host.public_address = pool.learner_address
                host.supervisor = Supervisor(pool, settings, directory)
            if config.agent.traits.tensorflow:
                start_tensorflow(threads=cores, logged=True)
            if settings.needs_gpu and device_name() == "CPU":
                raise RlhydraError(_NO_GPU.format(directory.learner_log))
            from rlhydra.engine.assembly import train

            code = Code(0, packages={**versions(), **inputs.packages})
            if sources:
                code.digests, code.syntax = sources.digests, sources.syntax()
            return train(config, directory, inputs, code, data, host, display, kept)
        except Stopped:
            raise
        except Exception as error:
            use_real_names(error)
            log.info("The run failed", exc_info=True)
            raise


def _start_workers(settings: Local, directory: RunDirectory, parts: int) -> Pool:
    if isinstance(settings, SlurmDistributed):
        from rlhydra.launchers.slurm.pool import SlurmPool  # other runs start sooner without it

        return SlurmPool(settings, directory)
    return LocalPool(settings.workers * parts, directory)
