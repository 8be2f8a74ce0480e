"""Runs as SLURM jobs. Those that the site has no room for wait in the backlog."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from rlhydra.config.schema import Slurm
from rlhydra.launchers.slurm.backlog import Backlog
from rlhydra.launchers.terminal.console import say
from rlhydra.runs.directory import RunDirectory
from rlhydra.system import slurm


class SlurmScheduler:
    """`rest(seconds)` waits, and returns False if the command has been told to stop."""

    busy = False  # jobs go on by themselves

    def __init__(self, scope: Path, rest: Callable[[float], bool]) -> None:
        self._scope, self._rest = scope, rest
        self._backlog: Backlog | None = None

    def submit(self, runs: Sequence[tuple[RunDirectory, Slurm]]) -> None:
        """Returns once a job is in the queue that will see to the others."""
        if self._backlog is None:
            self._backlog = Backlog(self._scope)
            self._backlog.drop_runs_without_jobs(slurm.Queue(slurm.PATIENCE_SECONDS))
        backlog, (first, _) = self._backlog, runs[0]
        backlog.add(runs, first.snapshot(first.manifest().snapshot))
        if backlog.submit(whole=True, patience=slurm.PATIENCE_SECONDS):
            return
        cause = backlog.refusal or "compute.max_queued is reached"
        say(f"Your other jobs fill the queue, so this waits until it can submit one ({cause})")
        for pause in slurm.pauses(2):
            if not self._rest(pause) or backlog.submit(patience=slurm.PATIENCE_SECONDS):
                return

    def poll(self) -> None:
        with suppress(slurm.SlurmSilentError):
            if self._backlog and self._backlog.waiting:
                self._backlog.submit()

    def close(self) -> None:
        self._backlog = None
