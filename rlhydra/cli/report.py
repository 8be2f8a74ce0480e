"""rlhydra report: figures, tables and a page that compares runs."""

from pathlib import Path
from typing import Any

from rlhydra.analysis import report as reporting
from rlhydra.launchers.terminal.console import say


def report(
    directories: list[Path],
    figure: Path | None,
    out: Path | None,
    metric: list[str],
    lower_is_better: list[str],
    group_by: list[str] | None,
    reference: list[tuple[str, tuple[float, float]]],
    references: Path | None,
    imported: list[dict[str, Any]],
    score: str | None,
    allow: list[str],
) -> int:
    names = dict.fromkeys([*metric, *lower_is_better])
    keys: dict[str, Any] = {
        "metrics": [{"name": name, "lower_is_better": name in lower_is_better} for name in names],
        "references": dict(reference),
        "references_file": references,
        "imported": imported,
        "score": score,
        "allow": allow,
    }
    given: dict[str, Any] = {key: value for key, value in keys.items() if value}
    if group_by is not None:
        given["group_by"] = [key for text in group_by for key in text.split(",") if key]
    made = reporting.report(*directories, figure=figure, out=out, **given)
    for caveat in made.caveats:
        say(caveat)
    say(f"The report is {made.path / reporting.PAGE}")
    return 0
