"""status, resume and cancel, for a run or a sweep."""

import os
import sys
from pathlib import Path

import msgspec

from rlhydra.launchers.cancel import cancel as cancel_runs
from rlhydra.launchers.status import statuses
from rlhydra.launchers.terminal.console import say
from rlhydra.launchers.terminal.status_table import print_table
from rlhydra.runs.sweep import find_runs, scope_of, sweep_description


def status(directory: Path, json: bool) -> int:
    found = statuses(find_runs(directory))
    if json:
        say(msgspec.json.format(msgspec.json.encode(found)).decode())
    else:
        print_table(found)
    return 0


def resume(directory: Path, wait: bool) -> int:
    from rlhydra.launchers.dispatch import launch  # status has no use for these
    from rlhydra.launchers.sweeps.planning import as_override

    description = sweep_description(directory)
    if description.get("kind") in ("search", "population"):  # only its command knows what is left
        os.chdir(description["working_directory"])
        command = [sys.executable, "-m", "rlhydra.train"]
        flags_at = _first_flag_after_overrides(arguments := description["arguments"])
        arguments.insert(flags_at, as_override("hydra.sweep.dir", directory))
        os.execv(sys.executable, command + arguments)
    configs = [run.config() for run in find_runs(directory)]
    return launch(configs, scope_of(directory), wait)


def cancel(directory: Path, timeout: float) -> int:
    cancel_runs(directory, timeout)
    found = statuses(find_runs(directory))
    print_table(found)
    return int(any(status.alive for status in found))


def _first_flag_after_overrides(arguments: list[str]) -> int:
    """Hydra takes overrides only in one unbroken row."""
    overrides = [at for at, text in enumerate(arguments) if "=" in text and text[0] != "-"]
    return overrides[-1] + 1 if overrides else len(arguments)
