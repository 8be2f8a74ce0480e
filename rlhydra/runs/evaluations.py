"""The folder of `rlhydra evaluate --out`: what is to be played, and the scores so far."""

import hashlib
import itertools
import json
from pathlib import Path
from typing import Any

import msgspec

from rlhydra.errors import RunDirectoryError
from rlhydra.system.files import read_bytes, write_json

FORMAT_VERSION = 1
PLAN_FILE = "evaluation.json"


class Entrant(msgspec.Struct, kw_only=True):
    """A run, with all that a report needs of it. So it may be moved or deleted afterwards."""

    path: str
    status: str
    detail: str = ""
    settings: dict[str, Any] = {}
    unit: str = "env_steps"
    warnings: list[str] = []
    versions: list[tuple[str, str, str]] = []  # kind, name and version of inputs that differ
    paused_at: int | None = None
    policy_sha256: str | None = None  # None if it is not played
    changes: dict[str, dict[str, str]] = {}  # to its code and data, since it was trained


class Choice(msgspec.Struct, frozen=True):
    """One value of one key."""

    key: str
    value: Any
    override: str


class Cell(msgspec.Struct):
    run: Entrant
    choices: tuple[Choice, ...]
    place: tuple[int, ...]  # in the plan: the index of its run, and of each choice
    name: str  # a hash of all that its scores follow from

    @property
    def label(self) -> str:
        return " ".join([self.run.path, *(choice.override for choice in self.choices)])


class Plan(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    policy: str
    episodes: int
    seed: int
    working_directory: str
    choices: list[list[Choice]]  # for each override, its values
    runs: list[Entrant]

    def cells(self) -> list[Cell]:
        sizes = [len(self.runs), *map(len, self.choices)]
        return [self.cell(place) for place in itertools.product(*map(range, sizes))]

    def cell(self, place: tuple[int, ...]) -> Cell:
        run = self.runs[place[0]]
        choices = tuple(own[at] for own, at in zip(self.choices, place[1:], strict=True))
        facts = [run.path, run.policy_sha256, run.changes, self.episodes, self.seed]
        text = json.dumps([*facts, *(choice.override for choice in choices)], sort_keys=True)
        return Cell(run, choices, place, hashlib.sha256(text.encode()).hexdigest()[:16])


class Evaluation:
    """Scores are only ever added, so a command with more runs or values plays only those."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.plan_file, self.logs = path / PLAN_FILE, path / "logs"

    def exists(self) -> bool:
        return self.plan_file.is_file()

    def plan(self) -> Plan:
        try:
            values = json.loads(read_bytes(self.plan_file))
            if values["format_version"] > FORMAT_VERSION:
                raise RunDirectoryError(f"{self.path} is from a later rlhydra. Upgrade rlhydra.")
            return msgspec.convert(values, Plan)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise RunDirectoryError(f"Cannot read {self.plan_file}: {error}") from None

    def store_plan(self, plan: Plan) -> None:
        for folder in (self.path / "scores", self.logs):
            folder.mkdir(parents=True, exist_ok=True)
        write_json(self.plan_file, msgspec.to_builtins(plan))

    def scores(self, cell: Cell) -> dict[str, Any] | None:
        """As `rlhydra evaluate --json` prints them. A damaged file is played again."""
        try:
            found = json.loads(read_bytes(self._file(cell, "json")))
        except (FileNotFoundError, ValueError):
            return None
        return found if isinstance(found, dict) and "mean" in found else None

    def store_scores(self, cell: Cell, scores: dict[str, Any]) -> None:
        write_json(self._file(cell, "json"), scores)
        self.error_file(cell).unlink(missing_ok=True)

    def error_file(self, cell: Cell) -> Path:
        return self._file(cell, "error")

    def error(self, cell: Cell) -> str | None:
        file = self.error_file(cell)
        return read_bytes(file).decode(errors="replace") if file.exists() else None

    def due(self, plan: Plan) -> list[Cell]:
        return [c for c in plan.cells() if c.run.policy_sha256 and self.scores(c) is None]

    def _file(self, cell: Cell, kind: str) -> Path:
        return self.path / "scores" / f"{cell.name}.{kind}"
