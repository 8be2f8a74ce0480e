"""rlhydra diagnose: what looks wrong in a run, in sentences."""

import os
from pathlib import Path

from rlhydra.analysis.diagnosis import diagnosis
from rlhydra.analysis.results import Result, read_results
from rlhydra.launchers.stored_command import debug_command
from rlhydra.launchers.terminal.console import say
from rlhydra.redaction import masked_text
from rlhydra.runs.directory import RunDirectory


def diagnose(directories: list[Path]) -> int:
    results, root = read_results(directories), os.path.commonpath(directories)
    for result in results:
        path = result.path.relative_to(root) if result.path.is_relative_to(root) else result.path
        name = f"{path}: " if path.parts else ""
        lines = _lines(result)
        say(name + lines[0] if len(lines) == 1 else "\n".join(filter(None, [name.strip(), *lines])))
    return 0


def _lines(result: Result) -> list[str]:
    if not result.settings:
        return [f"It cannot be read: {result.detail}"]
    run, found = RunDirectory(result.path), diagnosis(result)
    lines = [f"- {finding}" for finding in found.findings]
    lines += [f"- The run warned: {warning}" for warning in result.warnings]
    if error := run.manifest().error:
        lines.insert(0, f"- It failed: {masked_text(error).strip().splitlines()[-1]}")
        if command := debug_command(run):
            lines.insert(1, f"  To stop at the NaN in plain Python: {command}")
    return lines or [found.all_clear]
