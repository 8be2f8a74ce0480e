"""run.json: how far a run has come, and every change of its status."""

import json
import socket
from pathlib import Path
from typing import Literal

import msgspec

from rlhydra.errors import RunDirectoryError
from rlhydra.runs.provenance import provenance
from rlhydra.system.files import write_json
from rlhydra.system.machine import cpu_model, cpu_type

FORMAT_VERSION = 2


class Outcome(msgspec.Struct):
    """What a learner knows once its run has ended."""

    weights_sha256: str
    reached_target: bool
    stop_reason: str | None
    reference_returns: tuple[float, float] | None


class Source(msgspec.Struct):
    """What a run took from `init.run`."""

    run: str
    policy: str
    progress: int  # of that run, when it had these weights
    weights_sha256: str  # of a checkpoint as in its run.json; of a snapshot, of its own weights
    parts: list[str]
    replay_steps: int


class Stretch(msgspec.Struct):
    """From this progress on, the learner ran there. Format 1 knew no type and no kernels."""

    progress: int
    host: str | None
    cpu: str | None
    cpu_type: str | None = None
    kernels: str | None = None

    @property
    def arithmetic(self) -> str:
        return f"{self.cpu} ({self.cpu_type}; {self.kernels})" if self.cpu_type else str(self.cpu)

    def rounds_like(self, later: "Stretch") -> bool:
        if self.cpu_type is None:
            return self.cpu == later.cpu
        return (self.cpu_type, self.kernels) == (later.cpu_type, later.kernels)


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
    source: Source | None = None
    reward_scale: float = 1.0  # the number that train.reward_scale came to
    wandb_id: str | None = None
    host: str | None = None
    cpu: str | None = None
    stretches: list[Stretch] = []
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
        if self.progress and not self.stretches:
            self.stretches = [Stretch(0, self.host, self.cpu)]
        self.status, self.host, self.cpu = "running", socket.gethostname(), cpu_model()
        self.dataset_sha256 = dataset_sha256 or self.dataset_sha256

    def begin_stretch(self, progress: int, kernels: str) -> str | None:
        """From a checkpoint at `progress`. Returns a warning if the arithmetic changes there."""
        new = Stretch(progress, self.host, self.cpu, cpu_type(), kernels)
        kept = [stretch for stretch in self.stretches if stretch.progress < progress]
        self.stretches = [*kept, new]
        if not kept or kept[-1].rounds_like(new):
            return None
        return (
            f"At step {progress:,} the run moved from {kept[-1].arithmetic} to {new.arithmetic}. "
            "They may round differently, so the result may differ from an unbroken run's."
        )

    def finish(self, outcome: Outcome) -> None:
        self.status = "finished"
        for name, value in msgspec.structs.asdict(outcome).items():
            setattr(self, name, value)

    def interrupt(self) -> None:
        self.status = "interrupted"

    def fail(self, error: str) -> None:
        self.status, self.error = "failed", error
