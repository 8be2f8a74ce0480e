"""Other people's results, from a tidy CSV file, as if they were runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rlhydra.analysis.results import Result
from rlhydra.analysis.spec import Spec
from rlhydra.analysis.tidy import read_tidy
from rlhydra.errors import ConfigError
from rlhydra.runs.metrics import Row

_COLUMNS = ("method", "task", "seed", "step", "value")


class Imports(NamedTuple):
    results: list[Result]
    other_tasks: list[str]  # which none of our runs is on


def read_imports(spec: Spec, units: Mapping[str, str]) -> Imports:
    """`units` says for each task of our runs what its steps are."""
    curves: dict[tuple[str, str, str], dict[float, Row]] = {}
    other_tasks: dict[str, None] = {}
    for source in spec.imports:
        methods, fits = set(), False
        for record in read_tidy(Path(source.file), _COLUMNS):
            method, task, seed = map(record.text, _COLUMNS[:3])
            seed = seed.removesuffix(".0")  # as a spreadsheet may write it
            step, value = record.number("step"), record.number("value")
            methods.add(method)
            if source.methods and method not in source.methods:
                continue
            if (env := spec.task(task)) not in units:
                other_tasks[task] = None
                continue
            metric = record.text("metric") if "metric" in record.cells else source.metric
            if not metric and len(spec.all_metrics) > 1:
                raise ConfigError(
                    f"{source.file}: which of the metrics are its values? Give it a column named "
                    "metric, or import it as {file: ..., metric: ...}"
                )
            metric, fits = metric or spec.all_metrics[0].name, True
            row = curves.setdefault((method, env, seed), {}).setdefault(step, {})
            if metric in row:
                raise ConfigError(
                    f"{record.place}: {method} on {task} has a second {metric} for seed {seed} at "
                    f"step {step:g}. Several metrics need a column named metric"
                )
            row[metric] = value
        if unknown := set(source.methods) - methods:
            raise ConfigError(
                f"{source.file} has no {min(unknown)}, but {', '.join(sorted(methods))}"
            )
        if not fits:
            raise ConfigError(
                f"{source.file} has no row for a task of the runs, which are {', '.join(units)}. "
                f"It has {', '.join(list(other_tasks)[:12]) or 'none'}"
            )
    results = [
        Result(
            Path(f"{method}, {env}, seed {seed}"),
            "finished",
            settings={"agent": method, "env": env, "seed": seed},
            rows=[{units[env]: step} | steps[step] for step in sorted(steps)],
            unit=units[env],
            imported=True,
        )
        for (method, env, seed), steps in curves.items()
    ]
    return Imports(results, list(other_tasks))
