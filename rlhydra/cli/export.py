"""rlhydra export: a run's policy as a model that stands alone."""

import tempfile
from pathlib import Path

from rlhydra.launchers.terminal.console import say, stderr_to
from rlhydra.runs.directory import RunDirectory
from rlhydra.tools import exporting


def export(directory: Path, out: Path, policy: str, format: str) -> int:
    run = RunDirectory(directory)
    with tempfile.NamedTemporaryFile() as chatter, stderr_to(Path(chatter.name)):
        check = exporting.export(run, out, policy, format)
    for warning in run.manifest().warnings:
        say(f"The run warned: {warning}")
    if "why_random" in check:
        say(f"The check could not use the environment: {check['why_random']}")
    say(
        f"On {check['steps']} {check['observations']} observations, the export is within "
        f"{check['largest_gap']:.1g} of the live policy\nThe export is {out}"
    )
    return 0
