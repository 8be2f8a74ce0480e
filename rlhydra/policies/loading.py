"""Opens a saved policy. That imports TensorFlow, unless it is an ONNX export."""

from pathlib import Path
from typing import Any

from rlhydra.backend.startup import environment_kept, import_tensorflow
from rlhydra.errors import RunDirectoryError
from rlhydra.policies.folders import DESCRIPTION_FILE, LITE_FILE, ONNX_FILE, describe_policy
from rlhydra.policies.in_onnx import OnnxPolicy
from rlhydra.policies.policy import Policy
from rlhydra.system.files import Location, current_folder


def load_policy(path: Location) -> Policy:
    """A run's latest policy, the one in a folder such as RUN/policy/best, or an export."""
    return _load(folder := policy_folder(path), describe_policy(folder))


def policy_folder(path: Location) -> Path:
    given = Path(path).expanduser()
    own = given.parent if given.name in (LITE_FILE, ONNX_FILE) else given
    for folder in map(current_folder, (given / "policy" / "latest", own)):
        if (folder / DESCRIPTION_FILE).is_file():
            return folder
    raise RunDirectoryError(f"{given} is neither a saved policy nor a run that has saved one")


def _load(folder: Path, description: dict[str, Any]) -> Policy:
    if description.get("export") == "onnx":
        return OnnxPolicy(folder, description["spaces"])
    with environment_kept():
        import_tensorflow()
        from rlhydra.policies.in_tensorflow import ExportedPolicy, LitePolicy, SavedPolicy

    kinds = {None: SavedPolicy, "saved_model": ExportedPolicy, "tflite": LitePolicy}
    return kinds[description.get("export")](folder, description["spaces"])
