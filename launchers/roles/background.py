"""A prepared run's learner as a child process, which runs this module on the run directory."""

import faulthandler
import sys
from pathlib import Path

from rlhydra.launchers.local.children import Child, describe_exit
from rlhydra.launchers.terminal.exits import short_errors
from rlhydra.runs.directory import RunDirectory

_LOCK_PATIENCE_SECONDS = 60.0  # a requeued job may start before the old one is gone


def start_learner(run: RunDirectory, cores: int | None = None) -> Child:
    # Where the run was first started, for the user's modules and relative paths.
    folder = run.manifest().working_directory
    arguments = [str(run.path), *([str(cores)] if cores else [])]
    cwd = folder if Path(folder).is_dir() else None
    return Child("rlhydra.launchers.roles.background", arguments, run.console_log, cwd)


def record_end(run: RunDirectory, exit_code: int, stopping: bool) -> None:
    """Says on a crashed learner's behalf what became of it."""
    if run.lock.is_held() or not run.manifest().under_way:
        return
    with run.lock.held(), run.changing() as manifest:
        if stopping:  # the signal came before the learner had its handlers
            manifest.interrupt()
        else:
            last_words = run.console_log.read_text(errors="replace")[-4000:]
            error = f"{last_words}\nThe learner {describe_exit(exit_code)}; see {run.logs}"
            manifest.fail(error.strip())


def main() -> None:
    from rlhydra.launchers.roles.learner_process import run_here

    faulthandler.enable()
    path, *cores = sys.argv[1:]
    with short_errors():
        config = RunDirectory(path).config()
        sys.exit(run_here(config, int(cores[0]) if cores else None, _LOCK_PATIENCE_SECONDS))


if __name__ == "__main__":
    main()
