"""As `support.command`, in a process that is forked from one with our libraries imported.

That spares a second or two. Tests of what a command imports, or of its streams, need a new process.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import warm_start  # noqa: F401 - its server is ours

_context = multiprocessing.get_context("forkserver")


def forked(*arguments, module="rlhydra.train", **variables):
    line, folder = [module, *map(str, arguments)], Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("stdout", "stderr")]
        given = (line, os.environ | variables, folder, streams)
        process = _context.Process(target=_run, args=given)
        os.chdir("/")  # or the server would count as a stray of this test
        try:
            process.start()
        finally:
            os.chdir(folder)
        process.join(400)
        process.kill()
        printed = (path.read_text() for path in streams)
        return subprocess.CompletedProcess(line, process.exitcode, *printed)


def forked_succeeds(*arguments, **options):
    done = forked(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _run(line, variables, folder, streams):
    for number, path in enumerate(streams, 1):
        with path.open("w") as file:
            os.dup2(file.fileno(), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = line
    sys.path.insert(0, str(folder))  # as under python -m
    sys.modules.pop("rlhydra.train", None)  # or runpy warns that it runs a second time
    runpy.run_module(line[0], run_name="__main__", alter_sys=True)
