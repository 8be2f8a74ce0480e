"""A prepared run's learner as a child process, which runs this module on the run directory."""

import faulthandler
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rlhydra.errors import RlhydraError
from rlhydra.launchers.terminal.exits import short_errors
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.files import tail
from rlhydra.system.processes import Child, describe_exit, was_stopped
from rlhydra.system.streams import guard_output

_LOCK_PATIENCE_SECONDS = 60.0  # a requeued job may start before the old one is gone


@contextmanager
def submitted_code(run: RunDirectory) -> Iterator[list[str]]:
    """Yields where its processes import from: its snapshot, or else the working copy."""
    manifest = run.manifest()
    if snapshot := run.snapshot(manifest.snapshot):
        with snapshot.unpacked() as mirror:
            yield mirror.search_path()
    else:
        yield [manifest.working_directory, *sys.path]


def users_folder(run: RunDirectory) -> str | None:
    """Where the run was first started, which its relative paths lead from."""
    return folder if Path(folder := run.manifest().working_directory).is_dir() else None


def start_learner(
    run: RunDirectory,
    cores: int | None = None,
    search_path: Sequence[str] | None = None,
    variables: Mapping[str, str] | None = None,
) -> Child:
    arguments = [str(run.path), *([str(cores)] if cores else [])]
    module = "rlhydra.launchers.roles.background"
    with suppress(RlhydraError):  # the learner will report it
        variables = {**(variables or {}), **run.env_set()}  # some act only as libraries load
    return Child(module, arguments, run.console_log, users_folder(run), search_path, variables)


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


def main() -> None:
    from rlhydra.launchers.roles.learner_process import run_here

    guard_output()
    faulthandler.enable()
    path, *cores = sys.argv[1:]
    with short_errors():
        config = RunDirectory(path).config()
        count = int(cores[0]) if cores else None
        sys.exit(run_here(config, count, _LOCK_PATIENCE_SECONDS, queued=True))


if __name__ == "__main__":
    main()
