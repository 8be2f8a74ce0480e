"""A sweep directory: sweep.json, and a run directory for each run."""

import json
import re
from pathlib import Path
from typing import Any

from rlhydra.errors import RunDirectoryError
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.files import write_json
from rlhydra.system.locks import Lock

FORMAT_VERSION = 2
_DESCRIPTION = "sweep.json"


def describe_sweep(path: Path, **facts: Any) -> None:
    first = 1 if began_in_format_1(path) else FORMAT_VERSION
    formats = {"format_version": FORMAT_VERSION, "first_format": first}
    write_json(path / _DESCRIPTION, formats | facts)


def began_in_format_1(path: Path) -> bool:
    """Whether the run or sweep at `path` did, or the sweep that the run belongs to."""
    if (run := RunDirectory(path)).exists() and run.manifest().first_format == 1:
        return True
    description = sweep_description(scope_of(run.path))
    return bool(description) and description.get("first_format", 1) == 1


def sweep_description(path: Path) -> dict[str, Any]:
    """Empty unless `path` is a sweep."""
    try:
        description = dict(json.loads((path / _DESCRIPTION).read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except ValueError as error:
        raise RunDirectoryError(f"Cannot read {path / _DESCRIPTION}: {error}") from None
    if description["format_version"] > FORMAT_VERSION:
        raise RunDirectoryError(f"{path} was made by a later rlhydra. Upgrade rlhydra.")
    return description


def runs_in(path: Path) -> list[RunDirectory]:
    """The run at `path`, or those directly inside it, with seed=2 before seed=10."""
    if (run := RunDirectory(path)).exists():
        return [run]
    folders = sorted((found.parent for found in path.glob("*/run.json")), key=natural_order)
    return list(map(RunDirectory, folders))


def find_runs(path: Path) -> list[RunDirectory]:
    if runs := runs_in(path):
        return runs
    raise RunDirectoryError(f"{path} is neither a run nor a sweep with runs")


def scope_of(path: Path) -> Path:
    """The sweep that the run at `path` belongs to, or else `path`."""
    in_sweep = RunDirectory(path).exists() and (path.parent / _DESCRIPTION).exists()
    return path.parent if in_sweep else path


def launch_lock(scope: Path) -> Lock:
    """Held by whoever starts or submits runs there, so that none is started twice."""
    return Lock(scope / ".launch-lock")


def natural_order(path: Path) -> list[Any]:
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]
