"""rlhydra report: figures, tables and a page that compares runs."""

from pathlib import Path

from rlhydra.analysis.comparison import Comparison
from rlhydra.analysis.report import PAGE, write_report
from rlhydra.analysis.results import read_results
from rlhydra.errors import ConfigError
from rlhydra.launchers.terminal.console import say


def report(
    directories: list[Path],
    out: Path | None,
    group_by: list[str] | None,
    reference: list[tuple[str, tuple[float, float]]],
) -> int:
    keys = group_by and [key for text in group_by for key in text.split(",") if key]
    comparison = Comparison(read_results(directories), keys, dict(reference))
    out = out or directories[0] / "report"
    try:
        caveats = write_report(comparison, ", ".join(path.name for path in directories), out)
    except OSError as error:
        raise ConfigError(f"--out: cannot write the report to {out}: {error}") from None
    for caveat in caveats:
        say(caveat)
    say(f"The report is {out / PAGE}")
    return 0
