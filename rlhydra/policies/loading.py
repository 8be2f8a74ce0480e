"""Opens a saved policy. Importing this module is cheap; loading a policy imports TensorFlow."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlhydra.backend.startup import environment_kept, import_tensorflow
from rlhydra.errors import RunDirectoryError
from rlhydra.policies.folders import DESCRIPTION_FILE, LITE_FILE, describe_policy
from rlhydra.system.files import current_folder

if TYPE_CHECKING:
    from rlhydra.policies.policy import Policy


def load_policy(path: str | os.PathLike[str]) -> "Policy":
    """A run's latest policy, the one in a folder such as RUN/policy/best, or an export."""
    given = Path(path).expanduser()
    own = given.parent if given.name == LITE_FILE else given
    for folder in map(current_folder, (given / "policy" / "latest", own)):
        if (folder / DESCRIPTION_FILE).is_file():
            return _load(folder, describe_policy(folder))
    raise RunDirectoryError(f"{given} is neither a saved policy nor a run that has saved one")


def _load(folder: Path, description: dict[str, Any]) -> "Policy":
    with environment_kept():
        import_tensorflow()
        from rlhydra.policies.policy import ExportedPolicy, LitePolicy, Policy

    kinds = {None: Policy, "saved_model": ExportedPolicy, "tflite": LitePolicy}
    return kinds[description.get("export")](folder, description["spaces"])
