"""A report's tables, in formats in which a user's values stay text."""

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlhydra.analysis.comparison import AGGREGATES, Comparison
from rlhydra.analysis.grouping import Group, as_text
from rlhydra.analysis.results import Result, end_apart
from rlhydra.analysis.statistics import interquartile_mean

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end it would open an argument
    "*": "{*}",
}


class Score(NamedTuple):
    """A cell: a mean with its interval, in bold if it is clearly the best."""

    seeds: int
    mean: float | None
    low: float | None
    high: float | None
    best: bool
    misses: int = 0  # runs that never reach the score's goal

    @property
    def remark(self) -> str:
        return f" ({self.misses} never)" * bool(self.misses)

    @property
    def interval(self) -> str:
        return "" if self.low is None else f" [{readable(self.low)}, {readable(self.high)}]"


class Table(NamedTuple):
    """A cell is text, a number, or None where there is no such number."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    @property
    def numeric(self) -> list[bool]:
        return [
            not any(isinstance(row[at], str) for row in self.rows)
            for at in range(len(self.columns))
        ]


def make_tables(comparison: Comparison) -> dict[str, Table]:
    """By the stem of their files' names."""
    return {
        "summary": _summary(comparison),
        "aggregates": _aggregates(comparison),
        "improvement": _improvements(comparison),
        "normalization": Table(
            ["env", "return_at_0", "return_at_1", "source"],
            [[env, *scale] for env, scale in comparison.scales.items()],
        ),
        "left_out": _left_out(comparison),
    } | ({"reached": _reached(comparison)} if comparison.score.kind == "steps_to" else {})


def steps_behind(runs: Sequence[Result]) -> str:
    """Of their scores: one number, or the range if they ended apart."""
    parts = []
    for unit in sorted({run.unit for run in runs}):
        alike = [run for run in runs if run.unit == unit]
        ends = sorted(run.end for run in alike)
        shortest = f"{ends[0]:.0f} to " * end_apart(alike)
        parts.append(f"{shortest}{ends[-1]:.0f}" + " updates" * (unit == "updates"))
    return "; ".join(parts)


def _steps(comparison: Comparison, group: Group, envs: Iterable[str]) -> list[str]:
    """A cell, if the report's tables need that column."""
    runs = [run for env in envs for run in group.counted(env)]
    return [steps_behind(runs)] if comparison.steps_differ else []


def _summary(comparison: Comparison) -> Table:
    rows = []
    for group in comparison.groups:
        for env in sorted({run.env for run in group.runs}):
            scores, numbers = group.scores(env), [None] * 5
            if len(scores):
                mean, low, high = comparison.final(group, env)
                numbers = [mean, np.median(scores), interquartile_mean(scores).value, low, high]
            names, steps = map(as_text, group.values.values()), _steps(comparison, group, [env])
            rows.append([*names, env, len(scores), *numbers, *steps])
    measures = ["runs", "mean", "median", "iqm", "ci_low", "ci_high"]
    return Table([*comparison.keys, "env", *measures, *["steps"] * comparison.steps_differ], rows)


def _aggregates(comparison: Comparison) -> Table:
    measures = [f"{name}{part}" for name in AGGREGATES for part in ("", "_low", "_high")]
    rows = [
        [
            *map(as_text, group.values.values()),
            sum(run.counts for run in group.runs),
            *(number for found in comparison.aggregates[group].values() for number in found),
            *_steps(comparison, group, comparison.scales),
        ]
        for group in comparison.ranked
    ]
    return Table([*comparison.keys, "runs", *measures, *["steps"] * comparison.steps_differ], rows)


def _improvements(comparison: Comparison) -> Table:
    """The seeds are those of the environment that has the fewest."""
    rows = []
    for pair, found in comparison.improvements.items():
        seeds = (min(len(group.counted(env)) for env in comparison.scales) for group in pair)
        steps = (cell for group in pair for cell in _steps(comparison, group, comparison.scales))
        labels = (group.label for group in pair)
        rows.append([*labels, *found, *seeds, *comparison.verdicts[pair], *steps])
    columns = ["x", "y", "probability", "ci_low", "ci_high", "seeds_x", "seeds_y"]
    columns += ["verdict", "p_value", "seeds_needed"]
    return Table(columns + ["steps_x", "steps_y"] * comparison.steps_differ, rows)


def _reached(comparison: Comparison) -> Table:
    rows = [
        [*map(as_text, group.values.values()), env, runs, runs - misses, misses]
        for group in comparison.groups
        for env in comparison.windows
        if (runs := len(group.counted(env)))
        for misses in [comparison.misses(group, env)]
    ]
    return Table([*comparison.keys, "env", "runs", "reached", "never_reached"], rows)


def _left_out(comparison: Comparison) -> Table:
    root = os.path.commonpath([result.path.parent for result in comparison.results])
    rows = [
        [str(result.path.relative_to(root)), result.status, result.detail]
        for result in comparison.results
        if not result.counts
    ]
    return Table(["run", "state", "detail"], rows)


def readable(cell: Any) -> str:
    """Rounded for people; the CSV files keep every digit."""
    if cell is None:
        return "n/a"
    if isinstance(cell, Score):
        return readable(cell.mean) + cell.interval + cell.remark
    if isinstance(cell, str | int):
        return str(cell)
    return f"{cell:.1f}" if abs(cell) >= 100 else f"{cell:#.3g}"


def as_csv(table: Table) -> str:
    text = io.StringIO()
    rows = [table.columns, *table.rows]
    csv.writer(text, lineterminator="\r\n").writerows(map(_no_formula, row) for row in rows)
    return text.getvalue()


def _no_formula(cell: Any) -> Any:
    if not isinstance(cell, str) or re.fullmatch(r"-[\d.]+(e[-+]?\d+)?", cell):
        return cell
    return f"'{cell}" if re.match(r"\s*[-=+@]|[\t\r]", cell) else cell


def as_markdown(table: Table) -> str:
    def line(cells: Sequence[Any]) -> str:
        # An underscore inside a word is no emphasis.
        special = r"[\\`*|<>\[\]&~$]|(?<![^\W_])_|_(?![^\W_])"
        texts = (re.sub(special, r"\\\g<0>", _one_line(cell)) for cell in cells)
        marks = ("**" * (isinstance(cell, Score) and cell.best) for cell in cells)
        marked = (mark + text + mark for mark, text in zip(marks, texts, strict=True))
        return f"| {' | '.join(marked)} |\n"

    rule = ["---:" if numeric else "---" for numeric in table.numeric]
    return "".join(map(line, [table.columns, rule, *table.rows]))


def as_latex(table: Table) -> str:
    def escaped(cell: Any) -> str:
        if isinstance(cell, int | float):
            return f"${_in_math(readable(cell))}$"
        if isinstance(cell, Score):
            mean = _in_math(readable(cell.mean))
            mean = rf"\mathbf{{{mean}}}" if cell.best else mean
            return (
                f"${mean}$"
                + (rf" {{\scriptsize ${_in_math(cell.interval)}$}}" * bool(cell.interval))
                + cell.remark
            )
        text = "".join(_LATEX.get(character, character) for character in _one_line(cell))
        return re.sub("-(?=-)", "-{}", text)  # or two would join into a dash

    head, *body = (" & ".join(map(escaped, row)) + r" \\" for row in [table.columns, *table.rows])
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    is_latin = all(ord(character) < 0x250 for row in (head, *body) for character in row)
    needs = "." if is_latin else ", and XeLaTeX or LuaLaTeX with a font for these labels."
    lines = [
        rf"% Needs \usepackage{{booktabs}}{needs}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
    ]
    return "\n".join([*lines, head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _in_math(numbers: str) -> str:
    return re.sub(r"e([-+]\d+)", lambda found: rf"\cdot 10^{{{int(found[1])}}}", numbers.strip())


def _one_line(cell: Any) -> str:
    return re.sub(r"[\x00-\x1f]", " ", readable(cell))
