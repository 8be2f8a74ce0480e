"""A prepared run's learner as a child process, which runs this module on the run directory."""

import faulthandler
import os
import sys
import time
from pathlib import Path

from rlhydra.engine.kept import Kept, can_be_kept
from rlhydra.launchers.roles.learner_process import run_here
from rlhydra.launchers.terminal.exits import short_errors
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.streams import guard_output

_LOOK_SECONDS = 0.05
_LOCK_PATIENCE_SECONDS = 60.0  # a requeued job may start before the old one is gone


def main() -> None:
    """RUN_DIR [CORES [SIGN]]. With a sign, it rests after a pause until that file is gone."""
    guard_output()
    faulthandler.enable()
    path, cores, sign = [*sys.argv[1:], "", ""][:3]
    run, kept = RunDirectory(path), Kept()
    with short_errors():
        while True:
            config = run.config()
            code = run_here(config, int(cores or 0), _LOCK_PATIENCE_SECONDS, queued=True, kept=kept)
            if code or not (sign and config.train.stop_at and can_be_kept(config)):
                sys.exit(code)
            _rest(Path(sign))
            with run.console_log.open("ab") as log:  # the run may have become another's copy
                for stream in (1, 2):
                    os.dup2(log.fileno(), stream)


def _rest(sign: Path) -> None:
    sign.touch()
    while sign.exists():
        time.sleep(_LOOK_SECONDS)


if __name__ == "__main__":
    main()
