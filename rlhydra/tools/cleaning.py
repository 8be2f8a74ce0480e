"""Frees the replay of finished runs. Their results, policies and last weights stay."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rlhydra.errors import RunDirectoryError
from rlhydra.launchers.status import statuses
from rlhydra.runs.checkpoints import Checkpoints, drop_replay, replay_in
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.extension import leftovers
from rlhydra.runs.population import Population
from rlhydra.runs.sweep import find_runs


class Cleaning(NamedTuple):
    run: RunDirectory
    paths: list[Path]  # that would go
    size: int
    why_kept: str | None = None


def plan_cleaning(directory: Path) -> list[Cleaning]:
    """One for each run that has replay."""
    runs = find_runs(directory)
    found = statuses(runs)
    awaited = set(_awaited_replay([r for r, s in zip(runs, found, strict=True) if s.progress == 0]))
    plans = []
    for run, status in zip(runs, found, strict=True):
        checkpoints = Checkpoints(run.checkpoints).folders()
        if not any(map(replay_in, checkpoints)):
            continue
        why_kept = None
        if status.status != "finished" or status.alive:
            why_kept = f"it is {status.status}"
        elif (population := Population.read(run.path.parent)) and population.winner is None:
            why_kept = "its population has not ended"
        elif run.path.resolve() in awaited:
            why_kept = "a run that has not begun takes its replay"
        paths = [*replay_in(checkpoints[-1]), *checkpoints[:-1], *leftovers(run.path)]
        plans.append(Cleaning(run, paths, 0 if why_kept else _size(paths), why_kept))
    return plans


def clean(run: RunDirectory) -> None:
    with run.lock.held():
        if not (manifest := run.manifest()).finished:
            raise RunDirectoryError(f"{run.path} has been started again, so it is left as it is")
        checkpoints = Checkpoints(run.checkpoints)
        if not manifest.cleaned:
            checkpoints.newest()  # or the only sound one might go
        with run.changing() as manifest:
            manifest.cleaned = True
        checkpoints.prune(kept=1)
        for folder in leftovers(run.path):
            shutil.rmtree(folder)
        drop_replay(checkpoints.folders()[-1])


def _awaited_replay(runs: Sequence[RunDirectory]) -> Iterator[Path]:
    for run in runs:
        with suppress(RunDirectoryError):
            if (init := run.stored_values()["init"])["replay"]:
                yield Path(run.manifest().working_directory, init["run"]).resolve()


def _size(paths: Sequence[Path]) -> int:
    """Two checkpoints share most of their files."""
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return sum({facts.st_ino: facts.st_size for facts in map(Path.stat, files)}.values())
