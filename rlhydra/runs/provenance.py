"""What a run was made with."""

import functools
import platform
import subprocess
from importlib.metadata import version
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
)


@functools.cache
def provenance(working_directory: Path) -> dict[str, Any]:
    changes = _git(working_directory, "status", "--porcelain", "--untracked-files=no")
    return {
        "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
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
