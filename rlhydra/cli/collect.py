"""rlhydra collect: a Minari dataset from a run's policy or replay buffer."""

import statistics
from pathlib import Path

from rlhydra.launchers.terminal.console import say
from rlhydra.runs.directory import RunDirectory
from rlhydra.tools import collecting


def collect(
    directory: Path, out: Path | None, policy: str, recipe: str, steps: int, seed: int, replay: bool
) -> int:
    run = RunDirectory(directory)
    out, returns = collecting.collect(run, out, policy, recipe, steps, seed, replay)
    mean = statistics.fmean(returns)
    say(f"{len(returns):,} episodes with a mean return of {mean:,.1f} are in {out}")
    return 0
