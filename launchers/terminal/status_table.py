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
from rlhydra.launchers.terminal.console import say

# In the order in which runs deserve a place on a short screen.
_COLOURS = {
    "running": "cyan",
    "failed": "red",
    "dead": "red",
    "unknown": "yellow",
    "interrupted": "yellow",
    "pending": "dim",
    "finished": "green",
}


def print_table(found: Sequence[Status]) -> None:
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(_table(found))
    say("\n".join(line.rstrip() for line in captured.get().splitlines()))
    say(tally(found))


def tally(found: Sequence[Status]) -> str:
    counts = Counter(status.status for status in found)
    return ", ".join(f"{counts[state]} {state}" for state in _COLOURS if counts[state])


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
            table.caption = tally(found)
            live.update(table, refresh=True)

        yield redraw


def _table(found: Sequence[Status]) -> Table:
    table = Table(box=None, pad_edge=False)
    for title in ("Run", "State", "Steps", "Return", "Job", "Note"):
        numeric = title in ("Steps", "Return")
        table.add_column(title, justify="right" if numeric else "left", overflow="fold")
    for status in found:
        latest = status.train_return if status.eval_return is None else status.eval_return
        note = (status.error or status.note or "").strip().rpartition("\n")[2]
        # Text, so that brackets in a user's values are not read as markup.
        table.add_row(
            Text(status.name),
            Text(status.status, _COLOURS[status.status]),
            f"{status.progress:,}/{status.budget:,}",
            "" if latest is None else f"{latest:,.1f}",
            status.job_id or "",
            Text(note),
        )
    return table
