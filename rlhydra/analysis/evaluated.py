"""The scores of `rlhydra evaluate --out`, as if each run under each value were a run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlhydra.analysis.inputs import Input
from rlhydra.analysis.results import RETURN, Result, read_results
from rlhydra.envs.episodes import mean_of
from rlhydra.errors import ConfigError
from rlhydra.runs.evaluations import Cell, Choice, Evaluation

_TASK_KEYS = ("env", "env.id", "env._target_", "env.label")  # they make another task


def read_runs_or_evaluations(directories: Sequence[Path]) -> list[Result]:
    evaluations = [one for one in map(Evaluation, dict.fromkeys(directories)) if one.exists()]
    if not evaluations:
        return read_results(directories)
    if len(evaluations) < len(set(directories)):
        raise ConfigError(f"{evaluations[0].path} is an evaluation, which cannot stand beside runs")
    plans = [one.plan() for one in evaluations]
    if len({(plan.policy, plan.episodes, plan.seed) for plan in plans}) > 1:
        raise ConfigError("These evaluations differ in their --policy, --episodes or --seed")
    cells = [
        (one, cell) for one, plan in zip(evaluations, plans, strict=True) for cell in plan.cells()
    ]
    results = [_result(one, cell) for one, cell in cells]
    values: dict[str, set[str]] = {}
    for result, (_, cell) in zip(results, cells, strict=True):
        for choice in cell.choices if result.settings else ():
            values.setdefault(_key(choice, cell.run.settings), set()).add(repr(choice.value))
    for result in results:
        result.conditions = tuple(key for key in values if key != "env" and len(values[key]) > 1)
    return results


def _result(evaluation: Evaluation, cell: Cell) -> Result:
    run = cell.run
    result = Result(Path(cell.label), run.status, run.detail, dict(run.settings), unit=run.unit)
    result.warnings, result.paused_at = run.warnings, run.paused_at
    result.versions = {Input(kind, name): version for kind, name, version in run.versions}  # type: ignore[arg-type]
    for choice in cell.choices if run.settings else ():
        key = _key(choice, run.settings)
        # Runs that were trained under other values of it stay apart.
        result.settings[f"trained.{key}"] = run.settings.get(key, "")
        result.settings[key] = str(choice.value) if key == "env" else choice.value
    if not run.policy_sha256:
        return result
    if (scores := evaluation.scores(cell)) is None:
        error = (evaluation.error(cell) or "").strip().rpartition("\n")[2]
        result.status, result.detail = ("failed", error) if error else ("pending", "not played yet")
        return result
    means = {f"eval/{k}": value for k, value in mean_of(scores["episodes"]).items() if k != "seed"}
    counters = {key: scores[key] for key in ("env_steps", "updates")}
    result.status, result.detail = "finished", ""
    result.rows = [counters | means | {RETURN: scores["mean"]}]
    if changed := scores["changed_code"]:
        result.warnings = [*run.warnings, f"It was played after {', '.join(changed)} had changed."]
    return result


def _key(choice: Choice, settings: dict[str, Any]) -> str:
    """As a run stores it."""
    among_kwargs = choice.key.replace("env.", "env.kwargs.", 1)
    return (
        "env"
        if choice.key in _TASK_KEYS
        else among_kwargs
        if among_kwargs in settings
        else choice.key
    )
