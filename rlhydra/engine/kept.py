"""What a learner has traced and compiled, kept for the next time that its process trains the run.

A population's members stop after every generation, and compiling takes longer than one of those.
"""

from typing import Any

from rlhydra.config.parsing import to_plain
from rlhydra.config.schema import Config
from rlhydra.engine.inputs import Inputs
from rlhydra.engine.model import Model
from rlhydra.system.machine import visible_gpus
from rlhydra.system.mappings import flatten
from rlhydra.workers.actor import Actor


class Kept:
    """All of a model's state comes from the checkpoint again, as in a new process."""

    def __init__(self) -> None:
        self.model: Model | None = None
        self.actor: Actor | None = None  # of the workers in this process
        self._form: Any = None

    def drop_unless_fit_for(self, config: Config, inputs: Inputs) -> None:
        form = _form(config), inputs.spaces
        if form != self._form:
            self.model = self.actor = None
        self._form = form


def can_be_kept(config: Config) -> bool:
    """A user's code may hold state that no checkpoint replaces, and others need a GPU's memory."""
    is_ours = not (config.has_users_agent_code or config.callbacks)
    return is_ours and config.compute.strategy == "none" and not visible_gpus()


def _form(config: Config) -> dict[str, Any]:
    """All of it but the values that are variables in the graph, and where the run stops."""
    scheduled = {f"agent.{name}" for name in config.train.schedules}
    return {
        key: key if key in scheduled else value
        for key, value in flatten(to_plain(config)).items()
        if not key.startswith(("train.schedules.", "train.stop_at", "train.compiler"))
    }
