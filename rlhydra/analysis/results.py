"""Reads whatever runs some directories hold, in any state, without the code that made them."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlhydra.analysis.inputs import Recorded, Versions, differing_versions
from rlhydra.analysis.scales import Scale, published_scale
from rlhydra.errors import RunDirectoryError
from rlhydra.redaction import masked, masked_text, remember
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.input_record import OPPONENTS
from rlhydra.runs.metrics import Row, read_rows
from rlhydra.runs.population import Population
from rlhydra.runs.sweep import run_paths
from rlhydra.system.mappings import flatten

RETURN = "eval/return"
# Hydra's groups, by the keys that say which member a run has.
GROUP_KEYS = {
    "agent.name": "agent",
    "env.id": "env",
    "buffer._target_": "buffer",
    "network.kind": "network",
    "intrinsic._target_": "intrinsic",
}


@dataclass
class Result:
    path: Path
    status: str  # run.json's; or missing, unreadable, unscored, paused or duplicate
    detail: str = ""  # why it does not count
    settings: dict[str, Any] = field(default_factory=dict)  # flat; empty if they cannot be read
    rows: list[Row] = field(default_factory=list)
    unit: str = "env_steps"  # of its budget
    metric: str = RETURN
    scale: Scale | None = None  # a published one, for its return
    imported: bool = False
    warnings: list[str] = field(default_factory=list)  # of what weakens it
    recorded: Recorded | None = None
    versions: Versions = field(default_factory=dict)  # of the inputs that differ among the runs
    variant: str = ""  # names them, if they keep it apart from other seeds
    population: Population | None = None  # that it is a member of
    paused_at: int | None = None  # its train.stop_at, if that ended it short of its budget
    stand_in: str | None = None  # a metric for which an import has only something like it
    conditions: tuple[str, ...] | None = None  # the keys that `rlhydra evaluate` has swept
    scored: float | None = None  # by another rule than its last value

    @property
    def counts(self) -> bool:
        return self.status == "finished"

    @property
    def env(self) -> str:
        return str(self.settings["env"])

    @property
    def cost_limit(self) -> float | None:
        return self.settings.get("agent.cost_limit")

    @functools.cached_property
    def evaluations(self) -> list[Row]:
        """The rows that have its metric."""
        return [row for row in self.rows if self.metric in row]

    @property
    def score(self) -> float | None:
        """By default the last value of its metric, never the best."""
        if not self.counts:
            return None
        return self.evaluations[-1][self.metric] if self.scored is None else self.scored

    @property
    def curve(self) -> np.ndarray:
        """Rows of (steps, value)."""
        return np.array([[row[self.unit], row[self.metric]] for row in self.evaluations], float)

    @property
    def end(self) -> float:
        """The steps, or for an offline run the updates, behind its score."""
        return self.evaluations[-1][self.unit]

    def measured_by(self, metric: str) -> "Result":
        """A copy, which counts if the run has finished and has logged that metric."""
        copy = replace(self, metric=metric)
        if self.status in ("finished", "unscored") and metric != self.metric:
            copy.status, copy.detail = "finished", ""
        if copy.counts and not copy.evaluations:
            copy.status, copy.detail = "unscored", f"it has no {metric}"
        return copy

    def place(self, row: Row, against: str) -> float:
        """A row's place on a curve. Updates before the first step count up to step 0."""
        ahead = self.settings.get("train.pretrain_updates", 0) - row.get("updates", 0)
        return -ahead if against == "env_steps" and ahead > 0 else row[against]


def end_apart(runs: Sequence[Result]) -> bool:
    """Whether their scores come from different amounts of training."""
    ends = [run.end for run in runs]
    # Whole episodes overshoot a little.
    return len({run.unit for run in runs}) > 1 or (bool(ends) and min(ends) < 0.99 * max(ends))


def mark_paused(results: Sequence[Result]) -> None:
    """A run that train.stop_at has paused counts only if all were paused at the same point."""
    finished = [result for result in results if result.counts]
    if len({result.paused_at for result in finished}) > 1:
        for result in (result for result in finished if result.paused_at):
            budget = f"{result.settings[f'train.{result.unit}']:,} {result.unit}"
            result.status = "paused"
            result.detail = f"by train.stop_at, at {result.end:,.0f} of {budget}"


def read_results(directories: Sequence[Path]) -> list[Result]:
    paths: dict[Path, None] = {}
    for directory in directories:
        found = list(run_paths(directory.resolve(), planned=True)) if directory.is_dir() else []
        if not found:
            hint = ". Each file to import needs its own --import" * directory.is_file()
            raise RunDirectoryError(f"{directory} is neither a run nor a folder with runs{hint}")
        paths |= dict.fromkeys(path.resolve() for path in found)
    populations = {folder: Population.read(folder) for folder in {path.parent for path in paths}}
    results = [_in_population(_read(RunDirectory(p)), populations[p.parent]) for p in paths]
    recorded = [(result, result.recorded) for result in results if result.recorded]
    every = differing_versions([one for _, one in recorded])
    for (result, _), versions in zip(recorded, every, strict=True):
        result.versions = versions
    return results


def _in_population(result: Result, population: Population | None) -> Result:
    """A member is known by its number, and not by the values that its lineage went through."""
    if population and result.settings:
        for key in population.generations[0][0].values:
            schedule = f"train.schedules.{key.partition('.')[2]}."
            result.settings = {
                k: v for k, v in result.settings.items() if k != key and not k.startswith(schedule)
            }
        result.settings["member"] = result.path.name.removeprefix("member=")
        result.population = population
    return result


def _read(run: RunDirectory) -> Result:
    if not run.path.exists():
        return Result(run.path, "missing", "the sweep lists it, but its directory is gone")
    try:
        manifest, values = run.manifest(), run.stored_values()
        remember(values)  # an earlier release's errors and warnings may quote a secret
        settings, rows = _settings(masked(values)), read_rows(run.metrics_file)
        unit = "env_steps" if settings["train.updates"] is None else "updates"
        result = Result(run.path, manifest.status, "", settings, rows, unit)
        result.scale = published_scale(values["env"], manifest.reference_returns)
        progress = f"{manifest.progress:,} of {manifest.budget:,} {result.unit}"
    except RunDirectoryError as error:
        return Result(run.path, "unreadable", str(error))
    except KeyError as error:
        return Result(run.path, "unreadable", f"its config.yaml lacks {error}")
    result.warnings = list(map(masked_text, manifest.warnings))
    dataset = settings.get("dataset.path") or settings.get("dataset.id")
    names = manifest.working_directory, dataset, masked_text(values["init"]["run"] or "")
    result.recorded = Recorded(
        run, manifest.inputs, *names, {key: settings[key] for key in OPPONENTS}
    )
    if not result.counts:
        cause = masked_text(manifest.error or run.cancellation() or "").strip().rpartition("\n")[2]
        result.detail = f"at {progress}" + (f": {cause}" if cause else "")
    elif manifest.eval_return is None:
        result.status, result.detail = "unscored", "it finished without an evaluation"
    elif not result.evaluations or result.evaluations[-1][result.unit] != manifest.progress:
        result.status, result.detail = "unreadable", "metrics.jsonl lacks the final evaluation"
    elif not manifest.covers(settings[f"train.{unit}"]):
        result.paused_at = settings["train.stop_at"]
    return result


def _settings(values: dict[str, Any]) -> dict[str, Any]:
    settings = flatten(values)
    name = settings.pop("env.label") or settings["env.id"]
    settings["env.id"] = name or settings["env._target_"].rpartition(".")[2]
    buffer = settings["buffer._target_"].rpartition(".")[2]
    settings["buffer._target_"] = buffer.removesuffix("Buffer").lower().replace("hindsight", "her")
    settings.pop("intrinsic", None)
    bonus = settings.get("intrinsic._target_", "none")
    settings["intrinsic._target_"] = bonus.rpartition(".")[2].lower()
    del settings["run_dir"]
    if source := settings["init.run"]:  # runs that each begin from their own seed's are one group
        settings["init.run"] = re.sub(rf"(seed\W?_?){settings['seed']}(?!\d)", r"\1*", source)
    return {GROUP_KEYS.get(key, key): value for key, value in settings.items()}
