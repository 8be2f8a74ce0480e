"""A run's whole agent, for looking into."""

from pathlib import Path
from typing import TYPE_CHECKING

from rlhydra.backend.startup import environment_kept, import_tensorflow
from rlhydra.errors import RunDirectoryError
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.files import Location

if TYPE_CHECKING:
    from rlhydra.agents.base import Agent


def load_agent(run: Location) -> "Agent":
    """The agent of a run's newest checkpoint, with `actor`, `critics` and its other networks.

    They take batches of the environment's own observations, and actions in [-1, 1]. That imports
    TensorFlow, and the code of an agent of your own.
    """
    if not (directory := RunDirectory(Path(run))).exists():
        raise RunDirectoryError(f"{directory.path} is not a run")
    if not Checkpoints(directory.checkpoints).folders():
        raise RunDirectoryError(
            f"{directory.path} has no checkpoint, so its critics are not stored"
        )
    with environment_kept():
        import_tensorflow()
        from rlhydra.engine.source_run import SourceRun

    return SourceRun(str(directory.path), "latest", key="load_agent").agent
