"""The loop of every sweep: a strategy asks for runs, a scheduler starts them, and it is told."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from rlhydra.config.schema import Compute, Config
from rlhydra.errors import DamagedRunError
from rlhydra.launchers.cancel import await_departure
from rlhydra.launchers.comparable import Comparability
from rlhydra.launchers.local.run_queue import POLL_SECONDS, LocalQueue
from rlhydra.launchers.preflight import Preflight
from rlhydra.launchers.scheduler import Scheduler
from rlhydra.launchers.signals import StopRequest, stop_signals
from rlhydra.launchers.slurm.scheduler import SlurmScheduler
from rlhydra.launchers.status import Status, any_under_way, statuses
from rlhydra.launchers.terminal.console import say
from rlhydra.launchers.terminal.status_table import live_table, print_table
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import launch_lock
from rlhydra.system import slurm

_Placed = tuple[RunDirectory, Compute]
_LOCAL_PAUSE_SECONDS = 0.5
_LONGEST_SLURM_PAUSE_SECONDS = 30.0


class CommandStopped(Exception):
    """A signal has told the command to stop."""


class Strategy(ABC):
    """Which runs a sweep makes. A round calls `ask`, `tell_started` if it gave any, `tell`."""

    done = False
    adapts = True  # to results, so that it may ask for more runs later
    returns_to_runs = False  # it lets all of them pause, and then go on
    runs: Sequence[RunDirectory] = ()  # those that it wants to be told of

    @abstractmethod
    def ask(self) -> Sequence[Config]:
        """The runs to start now. Those that are finished or alive are left alone."""

    def tell_started(self, started: Sequence[Config], damaged: Sequence[str]) -> None:  # noqa: B027
        """`damaged` says why others could not start."""

    @abstractmethod
    def tell(self, found: Sequence[Status]) -> None:
        """What has become of `runs`."""


class Dispatcher:
    """Until it is closed, it holds the launch lock of `scope`: the runs' sweep, or the one run."""

    def __init__(self, scope: Path, stop: StopRequest, preflight: Preflight) -> None:
        self._scope, self._stop, self._preflight = scope, stop, preflight
        self._comparability, self._has_jobs = Comparability(scope, preflight), False
        self._resources = ExitStack()
        self._resources.enter_context(launch_lock(scope).held())
        self._local = self._resources.enter_context(closing(LocalQueue(forking=True)))
        self._slurm: Scheduler = SlurmScheduler(scope, self._rest)
        self._resources.callback(self._slurm.close)

    def follow(self, strategy: Strategy) -> None:
        """Until it is done. May raise `CommandStopped`."""
        if strategy.returns_to_runs:
            self._local.expect_return()
        waiting_since = time.monotonic()
        while not strategy.done:
            if configs := strategy.ask():
                ready = self.prepare(configs, strategy.adapts)
                self.submit([(RunDirectory.for_config(one), one.compute) for one in ready])
                strategy.tell_started(ready, self._preflight.damaged)
            else:
                self._pause(time.monotonic() - waiting_since)
            if not (strategy.adapts or self._local.held):
                self.close()  # so that others may resume or cancel while we only watch
            strategy.tell(found := self._look(strategy.runs))
            if not any_under_way(found):
                waiting_since = time.monotonic()

    def prepare(self, configs: Sequence[Config], ranks: bool = False) -> list[Config]:
        """Readies and returns those that are neither finished nor alive nor damaged."""
        runs = [RunDirectory.for_config(config) for config in configs]
        found = statuses([run for run in runs if run.exists()], slurm.PATIENCE_SECONDS)
        busy = {status.path for status in found if status.alive or status.status == "unreadable"}
        due = [
            (run, config)
            for run, config in zip(runs, configs, strict=True)
            if str(run.path) not in busy and not run.is_finished(config)
        ]
        for scheduler, own in self._placed([(run, config.compute) for run, config in due]):
            scheduler.check([settings for _, settings in own])
        self._comparability.check([config for _, config in due], ranks)
        ready = []
        for run, config in due:
            try:
                self._prepare(run, config)
            except DamagedRunError as error:
                self._preflight.damaged.append(str(error))
            else:
                ready.append(config)
        return ready

    def submit(self, runs: Sequence[_Placed]) -> None:
        """Prepared runs."""
        for scheduler, own in self._placed(runs):
            scheduler.submit(own)

    def close(self) -> None:
        """Local runs save and exit. SLURM jobs go on."""
        self._resources.close()

    def _placed(self, runs: Sequence[_Placed]) -> Iterator[tuple[Scheduler, list[_Placed]]]:
        for scheduler, on_slurm in ((self._local, False), (self._slurm, True)):
            if own := [(run, settings) for run, settings in runs if settings.on_slurm == on_slurm]:
                yield scheduler, own

    def _prepare(self, run: RunDirectory, config: Config) -> None:
        with run.lock.held():
            snapshot = self._preflight.snapshot(config, self._scope)
            run.prepare(config)
            with run.changing() as manifest:
                manifest.snapshot = run.name_of(snapshot)
                memory = self._preflight.inputs.memory_bytes(config)
                manifest.memory_bytes = memory or manifest.memory_bytes
            self._preflight.expect_data(run, config)
            run.forget_launch(self._preflight.asked_at)

    def _look(self, runs: Sequence[RunDirectory]) -> list[Status]:
        found, held = statuses(runs), self._local.held
        if self._stop.received:  # then these may tell of the signal, and not of the runs
            raise CommandStopped
        for status in found:
            status.alive |= status.path in held  # its directory is not free until its process ends
        self._has_jobs |= any(status.job_id for status in found)
        return found

    def _pause(self, waited: float) -> None:
        """It grows, so that SLURM is asked less."""
        on_slurm = min(1 + waited / 30, _LONGEST_SLURM_PAUSE_SECONDS)
        if not self._rest(on_slurm if self._has_jobs else _LOCAL_PAUSE_SECONDS):
            raise CommandStopped
        self._slurm.poll()

    def _rest(self, seconds: float) -> bool:
        """Tends the local runs meanwhile, until one ends. Returns False if a signal has come."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not (self._stop.received or self._local.poll()):
            time.sleep(POLL_SECONDS)
        return not self._stop.received


def dispatching(scope: Path, stop: StopRequest, preflight: Preflight) -> closing[Dispatcher]:
    return closing(Dispatcher(scope, stop, preflight))


class Grid(Strategy):
    """Runs that are all known beforehand. It always waits for those that it has started here."""

    adapts = False

    def __init__(self, configs: Sequence[Config], scope: Path, wait: bool) -> None:
        self._due, self.scope, self.wait = configs, scope, wait
        self.runs = [RunDirectory.for_config(config) for config in configs]
        self.started: set[str] = set()  # paths
        self.started_here: set[str] = set()
        self.show: Callable[[Sequence[Status]], None] = lambda found: None

    def ask(self) -> Sequence[Config]:
        due, self._due = self._due, ()
        return due

    def tell_started(self, started: Sequence[Config], damaged: Sequence[str]) -> None:
        paths = {str(RunDirectory.for_config(config).path): config for config in started}
        self.started = set(paths)
        self.started_here = {path for path in paths if not paths[path].compute.on_slurm}
        say(f"Started {len(started)} of {len(self.runs)} runs in {self.scope}")

    def tell(self, found: Sequence[Status]) -> None:
        self.show(found)
        self.done = not any(s.alive and (self.wait or s.path in self.started_here) for s in found)


def launch(
    configs: Sequence[Config],
    scope: Path,
    wait: bool,
    preflight: Preflight,
    first: Callable[[], None] = lambda: None,
) -> int:
    """`first` is called once nothing can refuse the command any more."""
    exit_code = _follow(Grid(configs, scope, wait), preflight, lambda _: first())
    for cause in preflight.damaged:
        say(f"Left out: {cause}")
    return exit_code or int(bool(preflight.damaged))


def launch_prepared(run: RunDirectory) -> int:
    """With its config as it is stored, which this rlhydra need not be able to read. It waits."""
    grid = Grid((), run.path, wait=True)
    grid.runs = [run]
    return _follow(grid, Preflight(), lambda dispatcher: dispatcher.submit([(run, run.compute())]))


def _follow(grid: Grid, preflight: Preflight, first: Callable[[Dispatcher], None]) -> int:
    with stop_signals() as stop, dispatching(grid.scope, stop, preflight) as dispatcher:
        first(dispatcher)
        with live_table() as grid.show, suppress(CommandStopped):
            dispatcher.follow(grid)
    if not (grid.wait or grid.started_here):
        print_table(statuses(grid.runs))
        return stop.exit_code
    if grid.wait and not stop.received:
        await_departure(grid.runs)
    outcome = report(statuses(grid.runs), grid.started)
    return stop.exit_code or outcome


def report(found: Sequence[Status], started: Collection[str] = ()) -> int:
    """Prints how runs ended, and returns the exit code that says so.

    A finished run with an error has failed in an extension, which counts if it was `started` now.
    """
    print_table(found)
    if any(s.status == "failed" or (s.error and s.path in started) for s in found):
        say("The whole error of each failed run is in its run.json.")
        return 1  # even while its job is still leaving the queue
    return 0 if all(status.status == "finished" or status.alive for status in found) else 1
