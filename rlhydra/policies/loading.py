"""Opens a saved policy. Importing this module is cheap; loading a policy imports TensorFlow."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlhydra.errors import RunDirectoryError
from rlhydra.runs.files import current_folder

if TYPE_CHECKING:
    from rlhydra.policies.policy import Policy

DESCRIPTION_FILE = "policy.json"
WEIGHTS_FILE = "weights.msgpack"  # of the agent's own policies, which can also sample
FORMAT_VERSION = 1


def load_policy(path: str | Path) -> "Policy":
    """The latest policy of a run directory, or the one in a folder such as RUN/policy/best."""
    given = Path(path).expanduser()
    for folder in map(current_folder, (given / "policy" / "latest", given)):
        if (folder / DESCRIPTION_FILE).is_file():
            return _load(folder, json.loads((folder / DESCRIPTION_FILE).read_bytes()))
    raise RunDirectoryError(f"{given} is neither a saved policy nor a run that has saved one")


def find_policy(folder: Path, name: str) -> Path:
    """`name` is latest, best or a snapshot's number, in a run's policy folder."""
    if ((found := current_folder(folder / name)) / DESCRIPTION_FILE).is_file():
        return found
    others = sorted((path.name for path in folder.glob("[!.]*")), key=lambda n: (len(n), n))
    raise RunDirectoryError(f"{folder} has no policy {name}; it has {', '.join(others) or 'none'}")


def _load(folder: Path, description: dict[str, Any]) -> "Policy":
    if description["format_version"] > FORMAT_VERSION:
        raise RunDirectoryError(f"{folder} was saved by a later rlhydra. Upgrade rlhydra.")
    from rlhydra.engine.runtime import import_tensorflow

    import_tensorflow()
    from rlhydra.policies.policy import Policy

    return Policy(folder, description["spaces"])
