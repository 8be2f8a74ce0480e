"""Frees the replay of finished runs. Their results, policies and last weights stay."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rlhydra.errors import RunDirectoryError
from rlhydra.launchers.status import statuses
from rlhydra.runs.checkpoints import (
    Checkpoints,
    needs_replay,
    remove_replay,
    replay_in,
    unlist_replay,
)
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.extension import leftovers
from rlhydra.runs.population import Population
from rlhydra.runs.sweep import find_runs, is_sweep, launch_lock
from rlhydra.system.files import is_same_file

_FORCE = "(--force cleans it all the same)"


class Cleaning(NamedTuple):
    run: RunDirectory
    paths: list[Path]  # that would go
    size: int
    why_kept: str | None = None


def plan_cleaning(directory: Path, force: bool = False) -> list[Cleaning]:
    """One for each run that has replay. With `force`, every finished run's would go."""
    runs = find_runs(directory)
    found = statuses(runs)
    # Earlier releases left no note with the source, and a note goes stale if its run is moved.
    unbegun = [run.path for run, status in zip(runs, found, strict=True) if not status.progress]
    neighbours = [path for path in unbegun if _awaited_source(path)]
    plans = []
    for run, status in zip(runs, found, strict=True):
        checkpoints = Checkpoints(run.checkpoints).folders()
        if not any(replay_in(folder) or needs_replay(folder) for folder in checkpoints):
            continue
        why_kept = None
        if status.status != "finished" or status.alive:
            why_kept = f"it is {status.status}"
        elif (population := Population.read(run.path.parent)) and population.winner is None:
            why_kept = "its population has not ended"
        elif not force:
            why_kept = _use_of_replay(run, neighbours)
        paths = [*replay_in(checkpoints[-1]), *checkpoints[:-1], *leftovers(run.path)]
        plans.append(Cleaning(run, paths, 0 if why_kept else _size(paths), why_kept))
    return plans


def clean(run: RunDirectory, force: bool = False) -> None:
    """Works on a full disk. After a kill, call it again."""
    with run.lock.held():
        if not run.manifest().finished:
            raise RunDirectoryError(f"{run.path} has been started again, so it is left as it is")
        if not force and (use := _use_of_replay(run)):  # since the plan was made
            raise RunDirectoryError(f"Keeping {run.path}: {use}")
        checkpoints = Checkpoints(run.checkpoints)
        checkpoints.take_up(with_replay=False)  # or the only sound weights might go
        with suppress(OSError):  # there may be no room for this yet
            _mark_cleaned(run)
        checkpoints.prune(kept=1)
        for folder in leftovers(run.path):
            shutil.rmtree(folder)
        remove_replay(last := checkpoints.folders()[-1])
        _mark_cleaned(run)  # before the checkpoint is sound again, or the run could be extended
        unlist_replay(last)


def _mark_cleaned(run: RunDirectory) -> None:
    with run.changing() as manifest:
        manifest.cleaned = True


def _use_of_replay(run: RunDirectory, neighbours: Iterable[Path] = ()) -> str | None:
    """What a finished run's replay is still needed for."""
    if (manifest := run.manifest()).cleaned:
        return None
    try:
        train = run.stored_values()["train"]
    except RunDirectoryError as error:
        return f"{error} {_FORCE}"
    # A population stops its members after each generation, and has done with them once it ends.
    stopped = train["stop_at"] and not Population.read(run.path.parent)
    if stopped and not manifest.covers(train["updates"] or train["env_steps"]):
        return f"train.stop_at has paused it {_FORCE}"
    if run.failed_extension():
        return f"its extension failed, and rlhydra resume goes on with it {_FORCE}"
    for taker in (*run.takers(), *neighbours):
        source = _awaited_source(taker)
        if (source and is_same_file(source.path, run.path)) or _is_open_search(taker):
            return f"{taker} has yet to take its replay {_FORCE}"
    return None


def _awaited_source(path: Path) -> RunDirectory | None:
    try:
        return RunDirectory(path).awaited_source()
    except (RunDirectoryError, OSError):  # it has been deleted
        return None


def _is_open_search(path: Path) -> bool:
    """Or a population. Either writes its recipe when it ends."""
    ended = (path / "experiment" / "best.yaml").exists()
    return is_sweep(path) and (not ended or launch_lock(path).is_held())


def _size(paths: Sequence[Path]) -> int:
    """Two checkpoints share most of their files."""
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return sum({facts.st_ino: facts.st_size for facts in map(Path.stat, files)}.values())
