"""Runs as SLURM jobs. Those that the site has no room for wait in the backlog."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rlhydra.config.schema import Compute, Config, Slurm, SlurmDistributed
from rlhydra.errors import ConfigError
from rlhydra.launchers.slurm.backlog import Backlog
from rlhydra.launchers.slurm.pool import worker_request
from rlhydra.launchers.slurm.sbatch import QueueFullError, Request
from rlhydra.launchers.terminal.console import say
from rlhydra.runs.directory import RunDirectory
from rlhydra.system import slurm


class SlurmScheduler:
    """`rest(seconds)` waits, and returns False if the command has been told to stop."""

    held: frozenset[str] = frozenset()  # jobs go on by themselves

    def __init__(self, scope: Path, rest: Callable[[float], bool]) -> None:
        self._scope, self._rest = scope, rest
        self._backlog: Backlog | None = None

    def check(self, settings: Sequence[Slurm]) -> None:
        for cluster in {one.cluster for one in settings}:
            Backlog(self._scope).check_cluster(cluster)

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

    def poll(self) -> Sequence[RunDirectory]:
        with suppress(slurm.SlurmSilentError):
            if self._backlog and self._backlog.waiting:
                self._backlog.submit()
        return ()

    def close(self) -> None:
        self._backlog = None


def check_requests(placements: Sequence[Compute]) -> None:
    """Raises unless SLURM would take each kind of job that they ask for."""
    kinds = {repr(settings): settings for settings in placements}.values()
    requests = [request for settings in kinds for request in _requests(settings, Path(), Path())]
    clusters = sorted({request.cluster or "null" for request in requests})
    # With a list, or with all, sbatch would choose where the job goes.
    if len(clusters) > 1 or any("," in name or name == "all" for name in clusters):
        raise ConfigError(
            f"compute.cluster={','.join(clusters)}: the jobs of a run or a sweep need to be on one "
            "cluster. Name one, and start another sweep for each other cluster."
        )
    if any("cluster" in request.resources.sbatch for request in requests):
        raise ConfigError("compute.sbatch.cluster: status would lose the job. Use compute.cluster.")
    notices = set()
    for request in requests:
        with suppress(QueueFullError):  # its runs will wait in the backlog
            notices.add(request.check())
    for notice in filter(None, notices):
        say(notice)


def print_dry_run(configs: Sequence[Config], scope: Path, more: Sequence[Request] = ()) -> bool:
    """Prints the sbatch scripts instead of running, if any of the configs asks for that."""
    if not any(config.compute.is_dry_run for config in configs):
        return False
    alike: dict[str, list[Config]] = {}
    for config in configs:
        alike.setdefault(repr(config.compute), []).append(config)
    requests = list(more)
    for first, *others in alike.values():
        requests += _requests(first.compute, scope, Path(first.run_dir or scope), 1 + len(others))
    say("\n".join(request.script() for request in requests))
    return True


def _requests(
    settings: Compute, scope: Path, run: Path, runs: int | None = None
) -> Iterator[Request]:
    """The learner's and the workers', if they are jobs: arrays for so many `runs`, or one job."""
    if isinstance(settings, Slurm):
        yield Backlog(scope).request(settings, math.ceil((runs or 1) / settings.runs_per_job))
    if isinstance(settings, SlurmDistributed):
        yield worker_request(settings, RunDirectory(run), count=settings.workers if runs else 1)
