"""A run's learner and workers as child processes: starting them, and what follows their end."""

import signal
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rlhydra.errors import RlhydraError
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.files import tail
from rlhydra.system.forking import Forks
from rlhydra.system.processes import Child, ForkServer, describe_exit, end_children
from rlhydra.system.stop_signals import stop_signals_blocked, was_stopped

DISMISSAL = signal.SIGUSR1  # stop signals will not do: SLURM sends them to every process
PROCESS_BYTES = 500_000_000  # of a learner or a worker, without its data
_LEAVE_SECONDS = 3.0
_MOST_FORK_SERVERS = 4  # each holds TensorFlow in memory


@contextmanager
def submitted_code(run: RunDirectory) -> Iterator[list[str]]:
    """Yields where its processes import from: its snapshot, or else the working copy."""
    manifest = run.manifest()
    if snapshot := run.snapshot(manifest.snapshot):
        with snapshot.unpacked() as mirror:
            yield mirror.search_path()
    else:
        yield [manifest.working_directory, *sys.path]


class ForkServers:
    """One for each way in which a process may have to load its libraries."""

    def __init__(self) -> None:
        self._servers: dict[str, ForkServer] = {}

    def forks_for(
        self, run: RunDirectory, search_path: Sequence[str], variables: Mapping[str, str]
    ) -> Forks | None:
        how = (
            ["tensorflow"] * run.uses_tensorflow(),
            users_folder(run),
            list(search_path),
            variables,
        )
        if (key := repr(how)) not in self._servers:
            if len(self._servers) >= _MOST_FORK_SERVERS:
                return None
            self._servers[key] = ForkServer("rlhydra.launchers.roles.fork_server", *how)
        return self._servers[key].forks

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].kill()


def users_folder(run: RunDirectory) -> str | None:
    """Where the run was first started, which its relative paths lead from."""
    return folder if Path(folder := run.manifest().working_directory).is_dir() else None


def start_learner(
    run: RunDirectory,
    cores: int | None = None,
    search_path: Sequence[str] | None = None,
    variables: Mapping[str, str] | None = None,
    servers: ForkServers | None = None,
    sign: Path | None = None,
) -> Child:
    """With a `sign`, a learner that pauses may make that file and rest, until it is removed."""
    arguments = [str(part) for part in (run.path, cores, sign) if part]
    module = "rlhydra.launchers.roles.background"
    with suppress(RlhydraError):  # the learner will report it
        variables = {**(variables or {}), **run.env_set()}  # some act only as libraries load
    forks = servers.forks_for(run, search_path or sys.path, variables or {}) if servers else None
    return Child(
        module, arguments, run.console_log, users_folder(run), search_path, variables, forks
    )


def start_worker(run: RunDirectory, index: int, search_path: Sequence[str] | None = None) -> Child:
    module, arguments = "rlhydra.launchers.roles.worker_process", [str(run.path), str(index)]
    with stop_signals_blocked():
        return Child(
            module, arguments, run.worker_log(index), None, search_path, forks=Forks.inherited
        )


def dismiss(workers: Iterable[Child]) -> None:
    """Gives workers a moment to close their environments."""
    end_children(list(workers), DISMISSAL, _LEAVE_SECONDS)


def record_end(run: RunDirectory, exit_code: int, stopping: bool) -> None:
    """Says on a crashed learner's behalf what became of it."""
    if not run.manifest().under_way or run.lock.is_held():
        return
    with run.lock.held():
        if not run.manifest().under_way:  # it has come and gone meanwhile
            return
        if stopping or was_stopped(exit_code):  # before the learner had its handlers
            with run.changing() as manifest:
                manifest.interrupt()
        else:
            error = (
                f"{tail(run.console_log)}\nThe learner {describe_exit(exit_code)}; see {run.logs}"
            )
            run.record_failure(error.strip())
