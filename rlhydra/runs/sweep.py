"""A sweep directory: sweep.json, and a run directory for each run."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlhydra.errors import RunDirectoryError
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.migrate import migrated_sweep
from rlhydra.system.files import read_bytes, write_json
from rlhydra.system.locks import Lock

FORMAT_VERSION = 3
_DESCRIPTION = "sweep.json"


def describe_sweep(path: Path, **facts: Any) -> None:
    write_json(
        path / _DESCRIPTION, sweep_description(path) | facts | {"format_version": FORMAT_VERSION}
    )


def sweep_description(path: Path) -> dict[str, Any]:
    """Empty unless `path` is a sweep."""
    try:
        description = json.loads(read_bytes(path / _DESCRIPTION))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except ValueError as error:
        raise RunDirectoryError(f"Cannot read {path / _DESCRIPTION}: {error}") from None
    if not (isinstance(description, dict) and isinstance(description.get("format_version"), int)):
        raise RunDirectoryError(
            f"{path / _DESCRIPTION} is not a file of rlhydra; choose another folder"
        )
    if description["format_version"] > FORMAT_VERSION:
        raise RunDirectoryError(f"{path} was made by a later rlhydra. Upgrade rlhydra.")
    return migrated_sweep(description)


def runs_in(path: Path) -> list[RunDirectory]:
    """The run at `path`, or those directly inside it, with seed=2 before seed=10."""
    folders = [path] if is_run(path) else filter(is_run, _subfolders(path))
    return list(map(RunDirectory, folders))


def find_runs(path: Path) -> list[RunDirectory]:
    """At any depth, damaged ones too. Only a sweep may have none yet."""
    runs = [RunDirectory(folder) for folder in run_paths(path)]
    if not (runs or is_sweep(path)):
        raise RunDirectoryError(f"{path} is neither a run nor a sweep with runs")
    return runs


def run_paths(folder: Path, planned: bool = False) -> Iterator[Path]:
    """With `planned`, also those that a grid lists and that are gone."""
    if is_run(folder):
        yield folder
        return
    listed = (
        {folder / name for name in sweep_description(folder).get("runs", ())} if planned else set()
    )
    for path in sorted({*listed, *_subfolders(folder)}, key=natural_order):
        if path in listed:
            yield path
        elif not (path.is_symlink() and folder.resolve().is_relative_to(path.resolve())):
            yield from run_paths(path, planned)


def is_run(path: Path) -> bool:
    """Also one that has lost its run.json."""
    if (run := RunDirectory(path)).exists() or run.metrics_file.exists():
        return True
    return run.lock.path.exists() and run.config_file.exists()


def is_sweep(path: Path) -> bool:
    return (path / _DESCRIPTION).exists()


def _subfolders(path: Path) -> list[Path]:
    return sorted((found for found in path.glob("[!.]*") if found.is_dir()), key=natural_order)


def scope_of(path: Path) -> Path:
    """The sweep that the run at `path` belongs to, or else `path`."""
    return path.parent if is_sweep(path.parent) and is_run(path) else path


def launch_lock(scope: Path) -> Lock:
    """Held by whoever starts or submits runs there, so that none is started twice."""
    return Lock(scope / ".launch-lock")


def natural_order(path: Path) -> list[Any]:
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]
