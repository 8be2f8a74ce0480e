"""What a figure's file asks for: its runs and imports, compared by each of its metrics."""

import contextlib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from rlhydra.analysis.comparison import Comparison
from rlhydra.analysis.evaluated import read_runs_or_evaluations
from rlhydra.analysis.grouping import as_text
from rlhydra.analysis.imported import read_imports
from rlhydra.analysis.results import GROUP_KEYS, RETURN, Result, mark_paused
from rlhydra.analysis.scales import Scale, read_scales
from rlhydra.analysis.spec import GroupStyle, Spec
from rlhydra.config.parsing import unknown_key
from rlhydra.errors import ConfigError
from rlhydra.runs.metrics import COUNTERS
from rlhydra.runs.scores import Score


class Study:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        found = read_runs_or_evaluations(list(map(Path, spec.runs)))
        mark_paused(own := _chosen(found, spec))
        units = {result.env: result.unit for result in own if result.settings}
        _require_tasks("tasks", [*spec.tasks], units)
        _require_tasks("lines", [spec.task(line.task) for line in spec.lines if line.task], units)
        if clash := [label for env, label in spec.tasks.items() if label in units.keys() - {env}]:
            raise ConfigError(f"tasks: the label {clash[0]} is the name of another task")
        score = Score.parse(spec.score, "score")
        if own[0].conditions is not None and (
            spec.imports or spec.x != "steps" or score.kind != "final"
        ):
            raise ConfigError(
                "An evaluation has no learning curves, so it takes no --import, --score or x"
            )
        imported, self.notes = read_imports(spec, units)
        if any(spec.x not in ("steps", result.unit) for result in imported):
            raise ConfigError(f"x={spec.x}: imported results have only steps")
        _require_metrics(spec, own, imported)
        given = _references(spec, {result.env for result in found if result.settings})
        names = [metric.name for metric in spec.all_metrics]
        scaled = RETURN if RETURN in names else names[0]
        group_by = None if spec.group_by == "auto" else spec.group_by
        self.comparisons = [
            Comparison(
                [*own, *imported],
                group_by,
                given if m.name == scaled else {},
                m,
                spec.looks,
                len(names),
                spec.allow,
                # A goal is a value of one metric.
                score if score.kind != "steps_to" or m.name == names[0] else Score(),
            )
            for m in spec.all_metrics
        ]
        self.first = self.comparisons[0]
        self.envs = list(dict.fromkeys([*spec.tasks, *self.first.envs]))

    def task_label(self, env: str) -> str:
        return self.spec.tasks.get(env) or env

    def filled_in(self) -> Spec:
        """With each group and task named, so that the user need only change them."""
        groups = {
            group.name: GroupStyle(group.own_label, group.color) for group in self.first.drawn
        }
        tasks = {env: self.task_label(env) for env in self.envs}
        named = {"groups": self.spec.looks | groups, "metrics": self.spec.all_metrics}
        return msgspec.structs.replace(self.spec, tasks=tasks, **named)


def _chosen(results: list[Result], spec: Spec) -> list[Result]:
    """A run that cannot be read stays, to be listed as left out."""
    for name, wanted in spec.where.items():
        key, readable = GROUP_KEYS.get(name, name), [r for r in results if r.settings]
        if not (values := [result.settings[key] for result in readable if key in result.settings]):
            raise ConfigError(
                f"where.{unknown_key(name, {k for r in readable for k in r.settings})}"
            )
        texts = [wanted] if isinstance(wanted, str) else wanted
        for text in texts:
            if not any(_is(value, text) for value in values):
                known = ", ".join(dict.fromkeys(map(as_text, values)))
                raise ConfigError(f"where.{name}: no run has {text}; they have {known}")
        results = [
            result
            for result in results
            if not result.settings or any(_is(result.settings.get(key, ""), t) for t in texts)
        ]
    return results


def _is(value: Any, text: str) -> bool:
    if type(value) in (int, float):
        with contextlib.suppress(ValueError):
            return bool(value == float(text))
    return as_text(value).replace(" ", "") == text.replace(" ", "")


def _references(spec: Spec, known: Collection[str]) -> dict[str, Scale]:
    """A row that was passed over would leave its task scaled in another way, so each must fit."""
    typed = {task: Scale(*pair, "--reference") for task, pair in spec.references.items()}
    file = Path(spec.references_file)
    listed = read_scales(file, file.name) if spec.references_file else {}
    scales: dict[str, Scale] = {}
    for source, given in ((f"{file}: task", listed), ("--reference", typed)):
        envs = list(map(spec.task, given))
        _require_tasks(source, envs, known)
        if twice := [env for env in envs if envs.count(env) > 1]:
            raise ConfigError(f"{source} {twice[0]}: is given by its name and by its label")
        scales |= dict(zip(envs, given.values(), strict=True))
    return scales


def _require_tasks(key: str, named: Iterable[str], known: Collection[str]) -> None:
    if unknown := [task for task in named if task not in known]:
        raise ConfigError(f"{key} {unknown[0]}: the runs are on {', '.join(sorted(known))}")


def _require_metrics(spec: Spec, own: Sequence[Result], imported: Sequence[Result]) -> None:
    def logged(results: Sequence[Result]) -> set[str]:
        return {name for result in results for row in result.rows for name in row} - {*COUNTERS}

    ours, names = logged(own), [metric.name for metric in spec.all_metrics]
    for name in names:
        if name not in ours and name != RETURN:  # which runs that have just begun lack too
            raise ConfigError(f"No run has the metric {name}. There are: {', '.join(sorted(ours))}")
    if imported and not (theirs := logged(imported)).intersection(names):
        raise ConfigError(f"imported: has {', '.join(sorted(theirs))}, but not {', '.join(names)}")
