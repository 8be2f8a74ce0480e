"""Resumes a run of an earlier format, and breaks that at one of its writes."""

import errno
import itertools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import warm_start
from support import TESTS, result, train

from rlhydra.runs.directory import RunDirectory

_CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link", "os.truncate")


def results_after(stored, faults):
    """Of an unbroken resume, and then of one for each fault.

    A fault is `kill` or `full disk`, with the share of the writes that come before it.
    """
    folder = TESTS / "stored" / stored
    words = json.loads((folder.parent / "runs.json").read_text())[folder.name]["command"].split()

    def exit_code(fault, at):
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree(folder, "run")
        return warm_start.exit_code(*words, first=(_break, fault, at))

    assert exit_code("none", 0) == 0
    writes = int(Path("writes").read_text())
    yield result(RunDirectory("run"))
    for fault, share in faults:
        assert exit_code(fault, int(share * writes)) == (-signal.SIGKILL if fault == "kill" else 1)
        yield result(train(base=words))


def _break(fault, at):
    numbers, tally = itertools.count(), os.open("writes", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

    def watch(event, arguments):
        writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writing or event in _CHANGES) and "__pycache__" not in str(arguments[0]):
            os.pwrite(tally, b"%d" % (number := next(numbers)), 0)
            if fault == "kill" and number == at:
                os.kill(os.getpid(), signal.SIGKILL)
            if fault == "full disk" and number >= at and writing and arguments[2] & os.O_CREAT:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.addaudithook(watch)
