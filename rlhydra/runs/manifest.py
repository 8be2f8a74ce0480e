"""run.json: how far a run has come, and every change of its status."""

import json
import socket
from pathlib import Path
from typing import Literal

import msgspec

from rlhydra.errors import RunDirectoryError
from rlhydra.runs.provenance import provenance
from rlhydra.system.files import write_json
from rlhydra.system.machine import cpu_model

FORMAT_VERSION = 2


class Outcome(msgspec.Struct):
    """What a learner knows once its run has ended."""

    weights_sha256: str
    reached_target: bool
    stop_reason: str | None
    reference_returns: tuple[float, float] | None


class Manifest(msgspec.Struct, kw_only=True):
    """A run goes from pending to running, and from there to finished, interrupted or failed.

    `reopen` makes any of those pending again. Change one inside `RunDirectory.changing`.
    """

    format_version: int = FORMAT_VERSION
    first_format: int = 1  # in which the run began; format 1 did not say
    status: Literal["pending", "running", "interrupted", "failed", "finished"]
    budget: int
    progress: int  # in the budget's unit
    env_steps: int = 0
    updates: int = 0
    seconds: float = 0.0
    eval_return: float | None = None  # of the latest evaluation
    train_return: float | None = None
    weights_sha256: str | None = None
    reached_target: bool = False
    stop_reason: str | None = None  # if a callback finished the run
    reference_returns: tuple[float, float] | None = None
    error: str | None = None
    warnings: list[str] = []  # of what weakens the result
    dataset_sha256: str | None = None
    wandb_id: str | None = None
    host: str | None = None
    cpu: str | None = None
    versions: dict[str, str] = {}
    working_directory: str = "."
    git_commit: str | None = None
    git_dirty: bool | None = None

    @classmethod
    def new(cls, budget: int) -> "Manifest":
        facts = provenance(Path.cwd())
        return cls(
            first_format=FORMAT_VERSION, status="pending", budget=budget, progress=0, **facts
        )

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            values = json.loads(path.read_bytes())
            if (version := values["format_version"]) > FORMAT_VERSION:
                raise RunDirectoryError(
                    f"{path.parent} has format {version}, and this rlhydra reads up to "
                    f"{FORMAT_VERSION}. Upgrade rlhydra."
                )
            return msgspec.convert(values, cls)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise RunDirectoryError(f"Cannot read {path}: {error}") from None

    def write(self, path: Path) -> None:
        write_json(path, msgspec.to_builtins(self))

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def under_way(self) -> bool:
        """Nobody has recorded an end. If no process or job has the run, it has crashed."""
        return self.status in ("pending", "running")

    def covers(self, budget: int) -> bool:
        """Whether nothing is left to do for this budget."""
        ended_early = self.reached_target or self.stop_reason is not None
        return self.finished and (self.progress >= budget or ended_early)

    def reopen(self, budget: int) -> None:
        self.format_version = FORMAT_VERSION
        self.status, self.budget, self.error, self.weights_sha256 = "pending", budget, None, None

    def start(self, dataset_sha256: str | None) -> None:
        self.status, self.host, self.cpu = "running", socket.gethostname(), cpu_model()
        self.dataset_sha256 = dataset_sha256 or self.dataset_sha256

    def finish(self, outcome: Outcome) -> None:
        self.status = "finished"
        for name, value in msgspec.structs.asdict(outcome).items():
            setattr(self, name, value)

    def interrupt(self) -> None:
        self.status = "interrupted"

    def fail(self, error: str) -> None:
        self.status, self.error = "failed", error
