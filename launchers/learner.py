"""Runs a learner in this process, from taking its directory to recording how it ended."""

import logging
import socket
import traceback
from collections.abc import Mapping
from contextlib import ExitStack, closing

from rlhydra.config.schema import Config, Local
from rlhydra.engine.host import Stopped
from rlhydra.engine.runtime import start_tensorflow
from rlhydra.envs.probe import probe
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError, RlhydraError
from rlhydra.launchers.console import Display, say, stderr_to, summary
from rlhydra.launchers.cores import usable_cores
from rlhydra.launchers.pool import WorkerPool
from rlhydra.launchers.signals import StopRequest, stop_signals
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.metrics import Row
from rlhydra.runs.provenance import cpu_model

log = logging.getLogger(__name__)


class _Host:
    def __init__(self, stop: StopRequest, display: Display, pool: WorkerPool | None) -> None:
        self._stop, self._display, self._pool = stop, display, pool

    @property
    def stop_requested(self) -> bool:
        return self._stop.received is not None

    def supervise(self, last_heard: Mapping[int, float]) -> None:
        if self._pool:
            self._pool.supervise(last_heard)

    def show(self, env_steps: int, row: Row | None) -> None:
        self._display.show(env_steps, row)


def run_here(config: Config) -> int:
    """Starts or resumes the run. Returns 0, or 128 plus the signal that interrupted it."""
    if config.run_dir is not None:
        directory = RunDirectory(config.run_dir)
        directory.check_accepts(config)
        if directory.is_finished(config):
            say(summary(directory))
            return 0
    spaces = _check_env(config)
    directory = RunDirectory.for_config(config)
    with stop_signals() as stop, directory.locked():
        directory.prepare(config)
        directory.update(status="running", host=socket.gethostname(), cpu=cpu_model())
        say(f"Training {config.agent.name} on {config.env.id} in {directory.path}")
        try:
            directory.update(
                status="finished", weights_sha256=_train(config, directory, spaces, stop)
            )
        except Stopped:
            directory.update(status="interrupted")
            return 128 + (stop.received or 0)
        except Exception as error:
            known = isinstance(error, RlhydraError)
            directory.update(status="failed", error=str(error) if known else traceback.format_exc())
            raise
        finally:
            say(summary(directory))
    return 0


def _check_env(config: Config) -> Spaces | None:
    """Refuses a bad config before it has a directory. Other errors recur, as a failed run."""
    try:
        return probe(config)
    except ConfigError:
        raise
    except Exception:
        return None


def _train(
    config: Config, directory: RunDirectory, spaces: Spaces | None, stop: StopRequest
) -> str:
    display = Display(config)
    with stderr_to(directory.learner_log), display.showing(), ExitStack() as stack:
        try:
            spaces = spaces or probe(config)
            pool = None
            if isinstance(config.compute, Local):
                directory.address_file.unlink(missing_ok=True)
                pool = stack.enter_context(closing(WorkerPool(config.compute, directory)))
            start_tensorflow(threads=config.compute.cores or usable_cores())
            from rlhydra.engine.assembly import train

            return train(config, directory, spaces, _Host(stop, display, pool))
        except Stopped:
            raise
        except Exception:
            log.info("The run failed", exc_info=True)
            raise
