"""A worker's process: python -m rlhydra.launchers.roles.worker_process RUN_DIR INDEX."""

import faulthandler
import logging
import os
import signal
import sys

from rlhydra.backend.startup import start_tensorflow
from rlhydra.launchers.children import DISMISSAL
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.stop_signals import ignore_stop_signals
from rlhydra.system.streams import guard_output


def work(directory: RunDirectory, index: int) -> None:
    logging.basicConfig(level=logging.INFO)
    faulthandler.enable()  # an environment that crashes the interpreter leaves its traceback
    os.environ.update(directory.env_set())
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    if directory.uses_tensorflow():
        start_tensorflow(threads=1)
    from rlhydra.workers.remote import serve

    with directory.following():
        serve(directory, index)


def main() -> None:
    ignore_stop_signals()
    guard_output()
    signal.signal(DISMISSAL, lambda *_: sys.exit())
    try:
        work(RunDirectory(sys.argv[1]), int(sys.argv[2]))
    except SystemExit as leaving:
        if leaving.code:
            raise
    os._exit(0)  # without waiting for threads that an environment has left running


if __name__ == "__main__":
    main()
