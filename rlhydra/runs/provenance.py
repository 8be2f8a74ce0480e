"""What a run was made with."""

import contextlib
import functools
import platform
import subprocess
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

_PACKAGES = (
    "rlhydra",
    "tensorflow",
    "tf-agents",
    "dm-reverb",
    "numpy",
    "gymnasium",
    "mujoco",
    "hydra-core",
    "ale-py",
    "dm-control",
    "minigrid",
    "gymnasium-robotics",
    "box2d",
)


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(PackageNotFoundError):  # a suite that is not installed
            found[package] = version(package)
    return found


@functools.cache
def provenance(working_directory: Path) -> dict[str, Any]:
    changes = _git(working_directory, "status", "--porcelain", "--untracked-files=no")
    return {
        "working_directory": str(working_directory),
        "git_commit": _git(working_directory, "rev-parse", "HEAD"),
        "git_dirty": None if changes is None else bool(changes),
    }


def _git(directory: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=directory, capture_output=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):  # no git, or not a repository
        return None
    return done.stdout.decode(errors="replace").strip()
