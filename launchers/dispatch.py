"""Starts whatever is unfinished among some runs, here or on SLURM, and follows it."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from rlhydra.config.schema import Compute, Config, Slurm
from rlhydra.errors import DamagedRunError, RunDirectoryError
from rlhydra.launchers.cancel import await_departure
from rlhydra.launchers.local.run_queue import LocalQueue
from rlhydra.launchers.preflight import Preflight
from rlhydra.launchers.scheduler import Scheduler
from rlhydra.launchers.signals import StopRequest, stop_signals
from rlhydra.launchers.slurm.backlog import Backlog
from rlhydra.launchers.slurm.scheduler import SlurmScheduler
from rlhydra.launchers.status import Status, any_under_way, statuses
from rlhydra.launchers.terminal.console import say
from rlhydra.launchers.terminal.status_table import live_table, print_table
from rlhydra.runs.code_changes import CodeChanges
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import launch_lock, runs_in
from rlhydra.system import slurm

_POLL_SECONDS = 0.2
_LONGEST_SLURM_POLL_SECONDS = 30.0


class CommandStopped(Exception):
    """A signal has told the command to stop."""


class Dispatcher:
    """Its maker holds the launch lock of `scope`, which is the runs' sweep or the one run."""

    def __init__(self, scope: Path, stop: StopRequest, preflight: Preflight) -> None:
        self._scope, self._stop, self._preflight = scope, stop, preflight
        self._compared = False
        self._local: Scheduler = LocalQueue()
        self._slurm: Scheduler = SlurmScheduler(scope, self._rest)
        self._waiting_since, self._has_jobs = time.monotonic(), False
        self.started: set[str] = set()  # paths
        self.damaged = preflight.damaged

    @property
    def busy(self) -> bool:
        """Whether runs would stop if this process left."""
        return self._local.busy or self._slurm.busy

    def start(self, configs: Sequence[Config]) -> list[Config]:
        """Returns those that needed starting."""
        ready = self.prepare(configs)
        self.submit([(RunDirectory.for_config(config), config.compute) for config in ready])
        return ready

    def prepare(self, configs: Sequence[Config]) -> list[Config]:
        """Readies and returns those that are neither finished nor alive nor damaged."""
        runs = [RunDirectory.for_config(config) for config in configs]
        found = statuses([run for run in runs if run.exists()], slurm.PATIENCE_SECONDS)
        busy = {status.path for status in found if status.alive or status.status == "unreadable"}
        due = [
            (run, config)
            for run, config in zip(runs, configs, strict=True)
            if str(run.path) not in busy and not run.is_finished(config)
        ]
        for cluster in {c.compute.cluster for _, c in due if isinstance(c.compute, Slurm)}:
            Backlog(self._scope).check_cluster(cluster)
        self._name_changed_code([config for _, config in due])
        ready = []
        for run, config in due:
            try:
                self._prepare(run, config)
            except DamagedRunError as error:
                self.damaged.append(str(error))
            else:
                ready.append(config)
        return ready

    def submit(self, runs: Sequence[tuple[RunDirectory, Compute]]) -> None:
        """Prepared runs."""
        for scheduler, on_slurm in ((self._local, False), (self._slurm, True)):
            if own := [pair for pair in runs if isinstance(pair[1], Slurm) == on_slurm]:
                self._has_jobs |= on_slurm
                scheduler.submit(own)

    def look(self, runs: Sequence[RunDirectory]) -> list[Status]:
        """After a pause that grows, so that SLURM is asked less. May raise `CommandStopped`."""
        waited = time.monotonic() - self._waiting_since
        if not self._rest(
            min(1 + waited / 30, _LONGEST_SLURM_POLL_SECONDS) if self._has_jobs else 0.5
        ):
            raise CommandStopped
        self._slurm.poll()
        found = statuses(runs)
        if self._stop.received:  # then these may tell of the signal, and not of the runs
            raise CommandStopped
        self._has_jobs |= any(status.job_id for status in found)
        return found

    def wait_for(self, runs: Sequence[RunDirectory]) -> list[Status]:
        """Until they have ended and their processes have gone. May raise `CommandStopped`."""
        self._waiting_since, found = time.monotonic(), statuses(runs)
        while self.busy or any_under_way(found):
            found = self.look(runs)
        return found

    def close(self) -> None:
        """Local runs save and exit. SLURM jobs go on."""
        self._slurm.close()
        self._local.close()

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
        self.started.add(str(run.path))

    def _rest(self, seconds: float) -> bool:
        """Tends the local runs meanwhile. Returns False if a signal has come."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._stop.received:
            self._local.poll()
            time.sleep(_POLL_SECONDS)
        return not self._stop.received

    def _name_changed_code(self, configs: Sequence[Config]) -> None:
        """Against all that the sweep has run so far, since a report would pool them."""
        sources = {id(one): one for one in map(self._preflight.sources, configs) if one}
        if sources and not self._compared:
            self._compared, changes = True, CodeChanges()
            for run in runs_in(self._scope):
                with suppress(RunDirectoryError):
                    for one in sources.values():
                        changes.add(run, one)
            if changes:
                say(changes.notice(self._scope))


@contextmanager
def dispatching(scope: Path, stop: StopRequest, preflight: Preflight) -> Iterator[Dispatcher]:
    with launch_lock(scope).held(), closing(Dispatcher(scope, stop, preflight)) as dispatcher:
        yield dispatcher


def launch(
    configs: Sequence[Config],
    scope: Path,
    wait: bool,
    preflight: Preflight,
    first: Callable[[], None] = lambda: None,
) -> int:
    """`first` is called once nothing can refuse the command any more."""

    def start(dispatcher: Dispatcher) -> None:
        first()
        say(f"Started {len(dispatcher.start(configs))} of {len(runs)} runs in {scope}")

    runs = [RunDirectory.for_config(config) for config in configs]
    exit_code = follow(runs, scope, wait, preflight, start)
    for cause in preflight.damaged:
        say(f"Left out: {cause}")
    return exit_code or int(bool(preflight.damaged))


def follow(
    runs: Sequence[RunDirectory],
    scope: Path,
    wait: bool,
    preflight: Preflight,
    start: Callable[[Dispatcher], None],
) -> int:
    """Local runs are always waited for."""
    with stop_signals() as stop, ExitStack() as stack:
        dispatcher = stack.enter_context(dispatching(scope, stop, preflight))
        start(dispatcher)
        if not dispatcher.busy:
            stack.close()  # so that others may resume or cancel while we only watch
            if not wait:
                print_table(statuses(runs))
                return stop.exit_code
        with live_table() as show, suppress(CommandStopped):
            show(found := statuses(runs))
            while dispatcher.busy or (wait and any(status.alive for status in found)):
                show(found := dispatcher.look(runs))
    if wait and not stop.received:
        await_departure([run for run, status in zip(runs, found, strict=True) if status.job_id])
    outcome = report(statuses(runs), dispatcher.started)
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


def wants_wait(configs: Sequence[Config]) -> bool:
    return any(not isinstance(c.compute, Slurm) or c.compute.wait for c in configs)
