"""Runs a learner in this process, from taking its directory to recording how it ended."""

import logging
import tempfile
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from rlhydra.backend.startup import start_tensorflow
from rlhydra.config.schema import Config, Local, SlurmDistributed
from rlhydra.engine.host import Stopped
from rlhydra.engine.inputs import (
    Inputs,
    check_accepts,
    read_inputs,
    require_same_dataset,
    try_inputs,
)
from rlhydra.errors import RlhydraError, RunDirectoryError, WorkerError
from rlhydra.launchers.local.worker_pool import LocalPool
from rlhydra.launchers.roles.signals import StopRequest, stop_signals
from rlhydra.launchers.slurm.pool import SlurmPool, learner_address
from rlhydra.launchers.supervision import Pool, Supervisor
from rlhydra.launchers.terminal.console import say, stderr_to, summary
from rlhydra.launchers.terminal.display import Display
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.manifest import Outcome
from rlhydra.system.files import lack_of_room
from rlhydra.system.locks import PATIENCE_SECONDS
from rlhydra.system.machine import usable_cores

log = logging.getLogger(__name__)


@dataclass
class _Host:
    stop: StopRequest
    supervisor: Supervisor | None = None
    public_address: str | None = None

    @property
    def stop_requested(self) -> bool:
        return self.stop.received is not None

    def supervise(self, last_heard: Mapping[int, float]) -> None:
        if self.supervisor:
            self.supervisor.supervise(last_heard)


def run_here(
    config: Config, cores: int | None = None, lock_patience: float = PATIENCE_SECONDS
) -> int:
    """Starts or resumes the run. Returns 0, or 128 plus the signal that interrupted it."""
    if config.run_dir is not None:
        directory = RunDirectory(config.run_dir)
        check_accepts(directory, config)
        if directory.is_finished(config):
            say(summary(directory))
            return 0
    inputs = try_inputs(config)
    cores = cores or config.compute.cores or usable_cores()
    directory = RunDirectory.for_config(config)
    with stop_signals() as stop, _naming_a_full_disk(directory), directory.lock.held(lock_patience):
        dataset_hash = require_same_dataset(directory, inputs)
        directory.prepare(config)
        config = directory.as_stored(config)
        with directory.changing() as manifest:
            manifest.start(dataset_hash)
        say(f"Training {config.agent.name} on {config.env.name} in {directory.path}")
        try:
            with _naming_a_full_disk(directory), directory.reserving_room():
                outcome = _train(config, directory, inputs, stop, cores)
            with directory.changing() as manifest:
                manifest.finish(outcome)
        except Stopped:
            with directory.changing() as manifest:
                manifest.interrupt()
            return stop.exit_code
        except Exception as error:
            known = isinstance(error, RlhydraError)
            with directory.changing() as manifest:
                manifest.fail(str(error) if known else traceback.format_exc())
            raise
        finally:
            say(summary(directory))
    return 0


@contextmanager
def _naming_a_full_disk(directory: RunDirectory) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, WorkerError) or not (words := lack_of_room(error)):
            raise
        saved = Checkpoints(directory.checkpoints).folders()
        kept = f"from checkpoint {saved[-1].name}" if saved else "from step 0, having no checkpoint"
        raise RunDirectoryError(
            f"The disk is full ({words}) at {directory.path} or in {tempfile.gettempdir()}. "
            f"Make room and resume; the run will go on {kept}."
        ) from None


def _train(
    config: Config, directory: RunDirectory, inputs: Inputs | None, stop: StopRequest, cores: int
) -> Outcome:
    host, display = _Host(stop), Display(config)
    with stderr_to(directory.learner_log), display.showing(), ExitStack() as stack:
        try:
            inputs = inputs or read_inputs(config)
            directory.address_file.unlink(missing_ok=True)
            if isinstance(settings := config.compute, SlurmDistributed):
                host.public_address = learner_address(settings.address)
            if isinstance(settings, Local) and config.has_worker_processes:
                pool = stack.enter_context(closing(_start_workers(settings, directory)))
                host.supervisor = Supervisor(pool, settings, directory)
            start_tensorflow(threads=cores)
            from rlhydra.engine.assembly import train

            return train(config, directory, inputs, host, display)
        except Stopped:
            raise
        except Exception:
            log.info("The run failed", exc_info=True)
            raise


def _start_workers(settings: Local, directory: RunDirectory) -> Pool:
    if isinstance(settings, SlurmDistributed):
        return SlurmPool(settings, directory)
    return LocalPool(settings.workers, directory)
