"""diff, rerun and clean."""

import sys
import textwrap
from pathlib import Path

from rich.filesize import decimal

from rlhydra.errors import RunDirectoryError
from rlhydra.launchers.terminal.console import say
from rlhydra.runs.directory import RunDirectory
from rlhydra.tools import cleaning
from rlhydra.tools.differences import differences


def diff(first: Path, second: Path) -> int:
    for heading, lines in differences(RunDirectory(first), RunDirectory(second)).items():
        say(_section(heading, lines) if lines else f"{heading}: the same")
    return 0


def rerun(directory: Path, out: Path, here: bool) -> int:
    from rlhydra.tools import rerunning

    source, run = RunDirectory(directory), RunDirectory(out)
    if exit_code := rerunning.rerun(source, out, here):
        return exit_code
    if (weights := run.manifest().weights_sha256) == source.manifest().weights_sha256:
        say(f"The weights match: {weights}")
        return 0
    say("The weights differ. From the run to its repeat:")
    for heading, lines in differences(source, run).items():
        if lines:
            say(_section(heading, lines))
    for warning in source.manifest().warnings:
        say(f"The run warned: {warning}")
    return 1


def clean(directory: Path, dry_run: bool, yes: bool, force: bool) -> int:
    plans = cleaning.plan_cleaning(directory, force)
    for plan in plans:
        if plan.why_kept:
            say(f"Keeping {plan.run.path}: {plan.why_kept}")
        else:
            names = ", ".join(str(path.relative_to(plan.run.path)) for path in plan.paths)
            say(f"To remove from {plan.run.path}: {names} ({decimal(plan.size)})")
    if not (plans := [plan for plan in plans if not plan.why_kept]):
        say("There is nothing to remove.")
        return 0
    size = decimal(sum(plan.size for plan in plans))
    say(f"That frees {size}. Results, policies and weights stay, but the runs cannot be extended.")
    if dry_run or not (yes or _agrees()):
        return 0
    failures = 0
    for plan in plans:
        try:
            cleaning.clean(plan.run, force)
        except (RunDirectoryError, OSError) as error:
            say(str(error))
            failures += 1
    say(f"Cleaned {len(plans) - failures} of {len(plans)} runs.")
    return int(bool(failures))


def _agrees() -> bool:
    """A script is not asked."""
    if not (sys.stdin and sys.stdin.isatty()):
        return True
    print("Go on? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _section(heading: str, lines: list[str]) -> str:
    return f"{heading}:\n" + textwrap.indent("\n".join(lines), "  ")
