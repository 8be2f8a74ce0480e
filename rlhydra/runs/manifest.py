"""run.json: how far a run has come, and every change of its status."""

import json
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from rlhydra.config.schema import Origin
from rlhydra.errors import DamagedRunError, RunDirectoryError
from rlhydra.redaction import masked_text
from rlhydra.runs.input_record import Code, InputRecord
from rlhydra.runs.migrate import migrated_manifest
from rlhydra.runs.provenance import provenance
from rlhydra.system.files import read_bytes, write_json
from rlhydra.system.machine import cpu_model, cpu_type

FORMAT_VERSION = 3


class Outcome(msgspec.Struct):
    """What a learner knows once its run has ended."""

    weights_sha256: str
    reached_target: bool
    stop_reason: str | None
    reference_returns: tuple[float, float] | None


class Start(msgspec.Struct):
    """Of the learner: from this progress on, it ran there."""

    progress: int
    host: str | None
    cpu: str | None
    cpu_type: str | None = None
    kernels: str | None = None
    device: str | None = None

    @property
    def arithmetic(self) -> str:
        return f"{self.cpu} ({self.cpu_type}; {self.kernels})" if self.cpu_type else str(self.cpu)

    def rounds_like(self, later: "Start") -> bool:
        if self.cpu_type is None:
            return self.cpu == later.cpu
        return (self.cpu_type, self.kernels) == (later.cpu_type, later.kernels)


class Manifest(msgspec.Struct, kw_only=True):
    """A run goes from pending to running, and from there to finished, interrupted or failed.

    `reopen` makes any of those pending again. Change one inside `RunDirectory.changing`.
    """

    format_version: int = FORMAT_VERSION
    first_format: int = FORMAT_VERSION  # in which the run began
    origin: Origin = Origin()
    status: Literal["pending", "running", "interrupted", "failed", "finished"]
    budget: int
    progress: int  # in the budget's unit
    env_steps: int = 0
    updates: int = 0
    seconds: float = 0.0
    speed: float | None = None  # progress a second, in the latest row of metrics
    memory_bytes: int | None = None  # that replay and dataset take once they are full
    eval_return: float | None = None  # of the latest evaluation
    train_return: float | None = None
    weights_sha256: str | None = None
    reached_target: bool = False
    stop_reason: str | None = None  # if a callback finished the run
    reference_returns: tuple[float, float] | None = None
    error: str | None = None  # of a finished run: why an extension failed
    not_finite_at: int | None = None  # the update to go to, if that error is a NaN; 0 is the start
    cleaned: bool = False  # its replay has been removed
    warnings: list[str] = []  # of what weakens the result
    inputs: InputRecord = msgspec.field(default_factory=InputRecord)
    reward_scale: float = 1.0  # the number that train.reward_scale came to
    wandb_id: str | None = None
    host: str | None = None
    cpu: str | None = None
    device: str | None = None
    snapshot: str | None = None  # the code as submitted, which a queue or a job starts
    starts: list[Start] = msgspec.field(default=[], name="stretches")
    working_directory: str = "."
    git_commit: str | None = None
    git_dirty: bool | None = None

    @classmethod
    def new(cls, budget: int, origin: Origin) -> "Manifest":
        facts = provenance(Path.cwd())
        return cls(status="pending", budget=budget, progress=0, origin=origin, **facts)

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            values = json.loads(read_bytes(path))
            if (version := values["format_version"]) > FORMAT_VERSION:
                raise RunDirectoryError(
                    f"{path.parent} has format {version}, and this rlhydra reads up to "
                    f"{FORMAT_VERSION}. Upgrade rlhydra."
                )
            return msgspec.convert(migrated_manifest(values), cls)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise DamagedRunError(f"Cannot read {path}: {error}") from None

    def write(self, path: Path) -> None:
        texts = {
            "error": self.error and masked_text(self.error),
            "stop_reason": self.stop_reason and masked_text(self.stop_reason),
            "warnings": list(map(masked_text, self.warnings)),
        }
        write_json(path, msgspec.to_builtins(self) | texts)

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def under_way(self) -> bool:
        """Nobody has recorded an end. If no process or job has the run, it has crashed."""
        return self.status in ("pending", "running")

    @property
    def failed_at_once(self) -> bool:
        """Then it holds no result, and any config may take its place."""
        return self.status == "failed" and not (self.progress or self.updates)

    def covers(self, budget: int) -> bool:
        """Whether nothing is left to do for this budget."""
        ended_early = self.reached_target or self.stop_reason is not None
        return self.finished and (self.progress >= budget or ended_early)

    def reopen(self, budget: int) -> None:
        self.format_version = FORMAT_VERSION
        self.status, self.budget, self.error, self.weights_sha256 = "pending", budget, None, None

    def start(self) -> None:
        self.status, self.host, self.cpu = "running", socket.gethostname(), cpu_model()
        self.speed = None

    def record_start(self, progress: int, kernels: str, device: str, code: Code) -> list[str]:
        """From a checkpoint at `progress`. Returns warnings of what changes there."""
        new = Start(progress, self.host, self.cpu, cpu_type(), kernels, device)
        # Pretraining's updates come before step 1, so a start without steps may have done work.
        last = progress + (not progress and self.updates > 0)
        kept = [start for start in self.starts if start.progress < last]
        self.starts, self.device = [*kept, new], device
        code = msgspec.structs.replace(code, progress=progress, snapshot=self.snapshot)
        units = self.inputs.begin_code(code, last)
        return list(_changes(kept[-1], new, units)) if kept else []

    def finish(self, outcome: Outcome) -> None:
        self.status = "finished"
        for name, value in msgspec.structs.asdict(outcome).items():
            setattr(self, name, value)

    def interrupt(self) -> None:
        self.status = "interrupted"

    def fail(self, error: str) -> None:
        self.status, self.error = "failed", error


def _changes(old: Start, new: Start, units: list[str]) -> Iterator[str]:
    if not old.rounds_like(new):
        yield (
            f"At step {new.progress:,} the run moved from {old.arithmetic} to {new.arithmetic}. "
            "They may round differently, so the result may differ from an unbroken run's."
        )
    if units:
        yield f"At step {new.progress:,} the run went on with changed code: {', '.join(units)}."
