"""What a learner needs from the launcher that placed it."""

from collections.abc import Mapping
from typing import Protocol


class Stopped(Exception):
    """The run was asked to stop, and is between two iterations."""


class Host(Protocol):
    public_address: str | None  # at which workers on other machines reach the learner

    @property
    def stop_requested(self) -> bool: ...

    def supervise(self, last_heard: Mapping[int, float]) -> None:
        """Called while the learner waits for these workers, last heard at these monotonic times.

        May replace workers, or raise `WorkerError`.
        """
