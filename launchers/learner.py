"""Runs a learner in this process, from taking its directory to recording how it ended."""

import logging
import socket
import traceback
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass

from rlhydra.config.schema import Config, Local, SlurmDistributed
from rlhydra.engine.host import Stopped
from rlhydra.engine.runtime import start_tensorflow
from rlhydra.envs.probe import check_envs, probe
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import RlhydraError
from rlhydra.launchers.console import Display, say, stderr_to, summary
from rlhydra.launchers.cores import usable_cores
from rlhydra.launchers.pool import LocalPool
from rlhydra.launchers.signals import StopRequest, stop_signals
from rlhydra.launchers.slurm.pool import SlurmPool, learner_address
from rlhydra.launchers.supervision import Pool, Supervisor
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.locks import PATIENCE_SECONDS
from rlhydra.runs.metrics import Row
from rlhydra.runs.provenance import cpu_model

log = logging.getLogger(__name__)


@dataclass
class _Host:
    stop: StopRequest
    display: Display
    supervisor: Supervisor | None = None
    public_address: str | None = None

    @property
    def stop_requested(self) -> bool:
        return self.stop.received is not None

    def supervise(self, last_heard: Mapping[int, float]) -> None:
        if self.supervisor:
            self.supervisor.supervise(last_heard)

    def show(self, env_steps: int, row: Row | None) -> None:
        self.display.show(env_steps, row)


def run_here(
    config: Config, cores: int | None = None, lock_patience: float = PATIENCE_SECONDS
) -> int:
    """Starts or resumes the run. Returns 0, or 128 plus the signal that interrupted it."""
    if config.run_dir is not None:
        directory = RunDirectory(config.run_dir)
        directory.check_accepts(config)
        if directory.is_finished(config):
            say(summary(directory))
            return 0
    spaces = check_envs([config])[0]
    cores = cores or config.compute.cores or usable_cores()
    directory = RunDirectory.for_config(config)
    with stop_signals() as stop, directory.lock.held(lock_patience):
        directory.prepare(config)
        directory.update(status="running", host=socket.gethostname(), cpu=cpu_model())
        say(f"Training {config.agent.name} on {config.env.name} in {directory.path}")
        try:
            directory.update(
                status="finished", weights_sha256=_train(config, directory, spaces, stop, cores)
            )
        except Stopped:
            directory.update(status="interrupted")
            return stop.exit_code
        except Exception as error:
            known = isinstance(error, RlhydraError)
            directory.update(status="failed", error=str(error) if known else traceback.format_exc())
            raise
        finally:
            say(summary(directory))
    return 0


def _train(
    config: Config, directory: RunDirectory, spaces: Spaces | None, stop: StopRequest, cores: int
) -> str:
    host = _Host(stop, Display(config))
    with stderr_to(directory.learner_log), host.display.showing(), ExitStack() as stack:
        try:
            spaces = spaces or probe(config)
            directory.address_file.unlink(missing_ok=True)
            if isinstance(settings := config.compute, SlurmDistributed):
                host.public_address = learner_address(settings.address)
            if isinstance(settings, Local):
                pool = stack.enter_context(closing(_start_workers(settings, directory)))
                host.supervisor = Supervisor(pool, settings, directory)
            start_tensorflow(threads=cores)
            from rlhydra.engine.assembly import train

            return train(config, directory, spaces, host)
        except Stopped:
            raise
        except Exception:
            log.info("The run failed", exc_info=True)
            raise


def _start_workers(settings: Local, directory: RunDirectory) -> Pool:
    if isinstance(settings, SlurmDistributed):
        return SlurmPool(settings, directory)
    return LocalPool(settings.workers, directory)
