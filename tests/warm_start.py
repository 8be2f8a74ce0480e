"""Training commands in processes that are forked from one that has imported TensorFlow.

They are real and new processes, and each spares the seconds of that import. Tests of what a
command prints or imports use `support.command` instead.
"""

import gc
import multiprocessing
import os
import sys

from rlhydra.backend.startup import import_tensorflow
from rlhydra.train import main

import_tensorflow()
gc.freeze()  # or each child's collector would copy every page that it visits
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "rlhydra.engine.agent_model"])


def exit_code(*arguments, first=(), **variables):
    """`first` is a function and its arguments, which the process calls before the command."""
    folder = os.getcwd()  # noqa: PTH109
    process = _context.Process(
        target=_train, args=(arguments, os.environ | variables, folder, first)
    )
    os.chdir("/")  # or the server would count as a stray of this test
    try:
        process.start()
    finally:
        os.chdir(folder)
    process.join(400)
    process.kill()
    return process.exitcode


def _train(arguments, variables, folder, first):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = ["rlhydra.train", *arguments]
    if first:
        first[0](*first[1:])
    main()
