"""Other people's results, from their logs or from a tidy CSV file, as if they were runs."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from rlhydra.analysis.logs import Log, Points, from_sheet, is_known, read_logs
from rlhydra.analysis.results import RETURN, Result
from rlhydra.analysis.spec import Imported, Spec
from rlhydra.analysis.tidy import Sheet
from rlhydra.errors import ConfigError
from rlhydra.runs.metrics import Row
from rlhydra.system.listing import first_few

_COLUMNS = ("method", "task", "seed", "step", "value")
_TRAINING = "train/return"
_FEWEST_VALUES = 3


class Imports(NamedTuple):
    results: list[Result]
    notes: list[str]  # of what a reader must know


def read_imports(spec: Spec, units: Mapping[str, str]) -> Imports:
    """`units` says for each task of our runs what its steps are."""
    reader = _Reader(spec, units)
    for source in spec.imports:
        reader.read(source)
    results = [reader.result(*key, curves) for key, curves in reader.seeds.items()]
    if reader.other_tasks:
        tasks = _listed(list(reader.other_tasks))
        reader.notes.append(f"Imported tasks that no run is on are left out: {tasks}.")
    for (method, env), names in reader.logs.items():
        count = f"{len(names)} seed{'s' * (len(names) > 1)}"
        reader.notes.append(f"{method} on {env} has {count}: {_listed(names)}.")
    return Imports(results, list(dict.fromkeys(reader.notes)))


class _Reader:
    def __init__(self, spec: Spec, units: Mapping[str, str]) -> None:
        self._spec, self._units = spec, units
        self._metrics = [metric.name for metric in spec.all_metrics]
        self.seeds: dict[tuple[str, str, str], dict[str, Points]] = {}  # by method, task and seed
        self.logs: dict[tuple[str, str], list[str]] = {}  # the seeds that came from logs
        self.other_tasks: dict[str, None] = {}
        self.notes: list[str] = []
        self._stand_ins: dict[str, str] = {}  # the metric that a method has something else for
        self._known: dict[tuple[tuple[float, str], ...], str] = {}

    def read(self, source: Imported) -> None:
        path = Path(source.file)
        is_text = not (path.is_dir() or path.suffix == ".npz" or "tfevents" in path.name)
        sheet = Sheet(path) if is_text else None
        if sheet and {"method", "task", "seed"} & {*sheet.columns}:
            fits = self._read_tidy(source, sheet)
        else:
            if source.methods:
                raise ConfigError(f"{path}: a log has no methods to choose from; method names it")
            wanted = {*self._metrics, _TRAINING, source.column}.__contains__
            logs = from_sheet(sheet, wanted) if sheet else read_logs(path, wanted)
            fits = sum(self._take(source, log) for log in logs) > 0
        if not fits:
            raise ConfigError(
                f"{path} has no row for a task of the runs, which are {', '.join(self._units)}. "
                f"It has {_listed(list(self.other_tasks)) or 'none'}. "
                "--import-task NAME says which of them it is on."
            )

    def result(self, method: str, env: str, seed: str, curves: dict[str, Points]) -> Result:
        """Rows at one step, as of episodes that ended together, count as their mean."""
        rows: dict[float, dict[str, list[float]]] = {}
        for metric, points in curves.items():
            for step, value in points:
                rows.setdefault(step, {}).setdefault(metric, []).append(value)
        unit = self._units[env]
        means: list[Row] = [
            {unit: step} | {metric: fmean(values) for metric, values in rows[step].items()}
            for step in sorted(rows)
        ]
        settings = {"agent": method, "env": env, "seed": seed}
        name, stand_in = Path(f"{method}, {env}, seed {seed}"), self._stand_ins.get(method)
        return Result(name, "finished", "", settings, means, unit, imported=True, stand_in=stand_in)

    def _read_tidy(self, source: Imported, sheet: Sheet) -> bool:
        if source.column:
            raise ConfigError(f"{sheet.path}: has its values in the column value, so drop column")
        given = {"method": source.method, "task": source.task}
        needed = [name for name in _COLUMNS if not given.get(name)]
        if named := [name for name in given if given[name] and name in sheet.columns]:
            raise ConfigError(f"{sheet.path}: has a column {named[0]}, so it takes no other")
        methods, own = set(), dict[tuple[str, str, str], dict[str, Points]]()
        for record in sheet.records(needed):
            method, task = (given[name] or record.text(name) for name in given)
            seed = record.text("seed").removesuffix(".0")  # as a spreadsheet may write it
            point = record.number("step"), record.number("value")
            methods.add(method)
            if (not source.methods or method in source.methods) and (env := self._env(task)):
                metric = record.text("metric") if "metric" in record.cells else source.metric
                if not metric and len(self._metrics) > 1:
                    raise ConfigError(
                        f"{source.file}: which of the metrics are its values? Give it a column "
                        "named metric, or import it as {file: ..., metric: ...}"
                    )
                curves = own.setdefault((method, env, seed), {})
                curves.setdefault(metric or self._metrics[0], []).append(point)
        if unknown := set(source.methods) - methods:
            raise ConfigError(
                f"{source.file} has no {min(unknown)}, but {', '.join(sorted(methods))}"
            )
        for (method, env, seed), curves in own.items():
            for metric, points in curves.items():
                counts = Counter(step for step, _ in points)
                is_doubled = min(counts.values()) > 1 and "metric" not in sheet.columns
                if is_doubled or metric in self.seeds.get((method, env, seed), {}):
                    raise ConfigError(
                        f"{source.file}: {method} on {env} has a second {metric} for seed {seed} "
                        f"at step {min(counts):g}. Several metrics need a column named metric"
                    )
                if max(counts.values()) > 1:
                    self.notes.append(f"Rows of {sheet.path.name} at one step count as their mean.")
            self.seeds.setdefault((method, env, seed), {}).update(curves)
        return bool(own)

    def _take(self, source: Imported, log: Log) -> bool:
        if not (task := source.task or log.task) and len(self._units) > 1:
            raise ConfigError(
                f"{log.name} does not say which task it is on, and the runs are on "
                f"{', '.join(self._units)}. Name it with --import-task NAME after the --import, or "
                "as {file: ..., task: ...} in a figure's file."
            )
        if not (env := self._env(task or next(iter(self._units), ""))):
            return False
        curves, stand_in = self._chosen(source, log)
        method = source.method or log.method
        if stand_in:
            metric, kind = stand_in
            self._stand_ins[method := f"{method}, {kind}"] = metric
        curves = {name: self._last_pass(log, points) for name, points in curves.items()}
        self._require_new(log, next(iter(curves.values())))
        self.seeds[method, env, log.name] = curves
        self.logs.setdefault((method, env), []).append(_short(log.name, source))
        self.notes += log.notes
        if not task:
            self.notes.append(f"A log of {method} names no task, and is taken to be on {env}.")
        return True

    def _chosen(
        self, source: Imported, log: Log
    ) -> tuple[dict[str, Points], tuple[str, str] | None]:
        """By the report's metrics; and one that something else stands in for, with what that is."""
        has, first = (
            {name: points for name, points in log.curves.items() if points},
            self._metrics[0],
        )
        sole = next(iter(has)) if len(log.curves) == len(has) == 1 else ""
        if column := source.column or (
            sole if not is_known(sole) and sole not in self._metrics else ""
        ):
            if column not in has:
                raise ConfigError(f"{log.name} has no {column}, but {_listed(list(log.curves))}")
            if not source.metric:
                self.notes.append(
                    f"Nothing says what {column} measures in {source.method or log.method}. "
                    "--import-metric does, as with eval/return for greedy evaluations."
                )
                return {first: has[column]}, (first, "kind unknown")
            has = {source.metric: has[column]}
        elif source.metric:
            has = {name: points for name, points in has.items() if name == source.metric}
        own = {name: has[name] for name in self._metrics if name in has}
        if RETURN in self._metrics and RETURN not in has and _TRAINING in has:
            return own | {RETURN: has[_TRAINING]}, (RETURN, "training return")
        if not own:
            raise ConfigError(
                f"{log.name} has no values of {source.metric or ' or '.join(self._metrics)}. Its "
                f"curves are {_listed(list(log.curves)) or 'none'}. A figure's file can choose "
                "one, as {file: ..., column: ..., metric: ...}"
            )
        return own, None

    def _last_pass(self, log: Log, points: Points) -> Points:
        """Where the steps go back, as after a restart, the later values replace the earlier."""
        for step, value in points:
            if not math.isfinite(step + value):
                raise ConfigError(f"{log.name} has the value {value} at step {step:g}")
        if all(a[0] >= b[0] for a, b in itertools.pairwise(points)):  # sorted the other way
            return points[::-1]
        latest: Points = []
        for point in reversed(points):
            if not latest or point[0] <= latest[-1][0]:
                latest.append(point)
        if len(latest) < len(points):
            self.notes.append(
                f"The steps of {log.name} go back, so {len(points) - len(latest):,} earlier values "
                "are left out. If it holds several runs, give each a file or folder of its own."
            )
        return latest[::-1]

    def _require_new(self, log: Log, points: Points) -> None:
        """The same run twice would narrow the intervals. Flat curves may well be equal."""
        key = tuple((step, f"{value:.5g}") for step, value in points)
        is_flat = len({value for _, value in key}) < _FEWEST_VALUES
        if key in self._known and (not is_flat or self._known[key] == log.name):
            raise ConfigError(f"{log.name} has the same values as {self._known[key]}; import one")
        self._known[key] = log.name

    def _env(self, task: str) -> str | None:
        if (env := self._spec.task(task)) not in self._units:
            self.other_tasks[task] = None
            return None
        return env


def _short(name: str, source: Imported) -> str:
    """A file's own name seldom tells the seed."""
    file = Path(source.file)
    return name.removeprefix(f"{file.parent if file.is_dir() else file.parent.parent}/")


def _listed(names: list[str]) -> str:
    return first_few(names, 12)
