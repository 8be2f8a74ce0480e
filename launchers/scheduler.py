"""What a command needs of the place where its runs go."""

from collections.abc import Sequence, Set
from typing import Any, Protocol

from rlhydra.runs.directory import RunDirectory


class Scheduler(Protocol):
    """A command calls `check` and `submit` for each batch, `poll` while it waits, then `close`.

    Whoever wants to know of a run or to cancel it goes through its directory, from any process.
    """

    @property
    def held(self) -> Set[str]:
        """The paths of the runs that would stop if this process left."""

    def check(self, settings: Sequence[Any]) -> None:
        """Raises if it cannot now take runs with these `compute` settings."""

    def submit(self, runs: Sequence[tuple[RunDirectory, Any]]) -> None:
        """Prepared runs, each with its `compute` settings."""

    def poll(self) -> Sequence[RunDirectory]:
        """Starts those that there is now room for. Returns those that it has ceased to hold."""

    def close(self) -> None:
        """Runs that depend on this process save and exit."""
