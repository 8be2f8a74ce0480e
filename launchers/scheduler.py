"""What a command needs of the place where its runs go."""

from collections.abc import Sequence
from typing import Any, Protocol

from rlhydra.runs.directory import RunDirectory


class Scheduler(Protocol):
    """A command calls `submit` any number of times, `poll` whenever it waits, and then `close`.

    Whoever wants to know of a run or to cancel it goes through its directory, from any process.
    """

    @property
    def busy(self) -> bool:
        """Whether it has runs that would stop if this process left."""

    def submit(self, runs: Sequence[tuple[RunDirectory, Any]]) -> None:
        """Prepared runs, each with its `compute` settings."""

    def poll(self) -> object:
        """Starts those that there is now room for."""

    def close(self) -> None:
        """Runs that depend on this process save and exit."""
