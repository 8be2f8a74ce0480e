"""A prepared run's learner as a child process, which runs this module on the run directory."""

import faulthandler
import sys

from rlhydra.launchers.roles.learner_process import run_here
from rlhydra.launchers.terminal.exits import short_errors
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.streams import guard_output

_LOCK_PATIENCE_SECONDS = 60.0  # a requeued job may start before the old one is gone


def main() -> None:
    guard_output()
    faulthandler.enable()
    path, *cores = sys.argv[1:]
    with short_errors():
        config = RunDirectory(path).config()
        count = int(cores[0]) if cores else None
        sys.exit(run_here(config, count, _LOCK_PATIENCE_SECONDS, queued=True))


if __name__ == "__main__":
    main()
