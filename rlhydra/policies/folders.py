"""The folder of a saved policy, and the files in it that need no TensorFlow."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rlhydra.envs.spaces import Spaces
from rlhydra.errors import RunDirectoryError
from rlhydra.system.arrays import from_bytes
from rlhydra.system.files import current_folder

DESCRIPTION_FILE = "policy.json"
WEIGHTS_FILE = "weights.msgpack"  # of the agent's own policies, which can also sample
LITE_FILE = "policy.tflite"
ONNX_FILE = "policy.onnx"
FORMAT_VERSION = 1
_COPY_ATTEMPTS = 5


def find_policy(folder: Path, name: str) -> Path:
    """`name` is latest, best or a snapshot's number, in a run's policy folder."""
    if ((found := current_folder(folder / name)) / DESCRIPTION_FILE).is_file():
        return found
    others = sorted((path.name for path in folder.glob("[!.]*")), key=lambda n: (len(n), n))
    raise RunDirectoryError(f"{folder} has no policy {name}; it has {', '.join(others) or 'none'}")


@contextmanager
def copy_of_policy(folder: Path, name: str) -> Iterator[Path]:
    """A live run replaces its policies, so one's weights could meet another's description."""
    cause: object = "it is replaced too often"
    for _ in range(_COPY_ATTEMPTS):
        with tempfile.TemporaryDirectory(prefix="rlhydra-") as copy:
            try:
                before = describe_policy(source := find_policy(folder, name))
                shutil.copytree(source, copy, dirs_exist_ok=True)
                whole = describe_policy(source) == before
            except OSError as error:
                whole, cause = False, error
            if whole:
                yield Path(copy)
                return
    raise RunDirectoryError(f"Cannot read {folder / name}: {cause}")


def describe_policy(folder: Path) -> dict[str, Any]:
    try:
        description = dict(json.loads((folder / DESCRIPTION_FILE).read_bytes()))
    except ValueError as error:
        raise RunDirectoryError(f"Cannot read {folder / DESCRIPTION_FILE}: {error}") from None
    if description["format_version"] > FORMAT_VERSION:
        raise RunDirectoryError(f"{folder} was saved by a later rlhydra. Upgrade rlhydra.")
    return description


def spaces_of(folder: Path) -> Spaces:
    """Those of the agent, which may see more than its policy."""
    description = describe_policy(folder)
    return msgspec.convert(description.get("agent_spaces", description["spaces"]), Spaces)


def weights_of(folder: Path) -> list[np.ndarray]:
    return from_bytes((folder / WEIGHTS_FILE).read_bytes(), list[np.ndarray])
