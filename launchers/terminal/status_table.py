"""Many runs at a glance."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from rlhydra.launchers.status import Status
from rlhydra.launchers.terminal.console import duration, say

# In the order in which runs deserve a place on a short screen.
_COLOURS = {
    "running": "cyan",
    "failed": "red",
    "dead": "red",
    "unreadable": "red",
    "unknown": "yellow",
    "interrupted": "yellow",
    "pending": "dim",
    "finished": "green",
}
_TITLES = ("Run", "State", "Steps", "Return", "Speed", "Left", "Job", "Note")
_NUMERIC = _TITLES[2:6]
_MAX_FOR_RICH = 200  # it takes over a second for 1,000 rows


def print_table(found: Sequence[Status]) -> None:
    if sys.stdout.isatty() and len(found) <= _MAX_FOR_RICH:
        with (console := Console()).capture() as captured:
            console.print(_table(found))
        lines = captured.get().splitlines()
    else:
        rows = [_TITLES, *map(_cells, found)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(_padded, _TITLES, row, widths)) for row in rows]
    say("\n".join(line.rstrip() for line in lines))
    say(state_counts(found))


def state_counts(found: Sequence[Status]) -> str:
    counts = Counter(status.status for status in found)
    return (
        ", ".join(f"{counts[state]} {state}" for state in _COLOURS if counts[state])
        or "No runs yet"
    )


@contextmanager
def live_table() -> Iterator[Callable[[Sequence[Status]], None]]:
    """Yields a function to call with news: a table on a terminal, a line per change elsewhere."""
    if not sys.stdout.isatty():
        seen: dict[str, str] = {}

        def tell_changes(found: Sequence[Status]) -> None:
            for status in found:
                if seen.setdefault(status.path, status.status) != status.status:
                    seen[status.path] = status.status
                    say(f"{status.name}: {status.status}")

        yield tell_changes
        return
    with Live(auto_refresh=False, transient=True) as live:

        def redraw(found: Sequence[Status]) -> None:
            ranked = sorted(found, key=lambda status: list(_COLOURS).index(status.status))
            fitting = {status.path for status in ranked[: max(1, live.console.height - 4)]}
            table = _table([status for status in found if status.path in fitting])
            table.caption = state_counts(found)
            live.update(table, refresh=True)

        yield redraw


def _table(found: Sequence[Status]) -> Table:
    table = Table(box=None, pad_edge=False)
    for title in _TITLES:
        table.add_column(title, justify="right" if title in _NUMERIC else "left", overflow="fold")
    for status in found:
        # Text, so that brackets in a user's values are not read as markup.
        name, state, *others = _cells(status)
        table.add_row(Text(name), Text(state, _COLOURS[state]), *map(Text, others))
    return table


def _cells(status: Status) -> tuple[str, ...]:
    latest = status.train_return if status.eval_return is None else status.eval_return
    notes = (text.strip().rpartition("\n")[2] for text in (status.error, status.note) if text)
    return (
        status.name,
        status.status,
        f"{status.progress:,}/{status.budget:,}" if status.budget else "",
        "" if latest is None else f"{latest:,.1f}",
        f"{status.speed:,.0f}/s" if status.speed else "",
        "" if status.seconds_left is None else duration(status.seconds_left),
        status.job_id or "",
        " | ".join(notes),
    )


def _padded(title: str, text: str, width: int) -> str:
    return text.rjust(width) if title in _NUMERIC else text.ljust(width)
