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
from rlhydra.launchers.signals import StopRequest, stop_signals
from rlhydra.launchers.slurm.backlog import Backlog
from rlhydra.launchers.status import Status, statuses
from rlhydra.launchers.terminal.console import say
from rlhydra.launchers.terminal.status_table import live_table, print_table
from rlhydra.runs.code_changes import CodeChanges
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import launch_lock, runs_in
from rlhydra.system import slurm

_POLL_SECONDS = 0.2
_LONGEST_SLURM_POLL_SECONDS = 30.0


class Dispatcher:
    """Its maker holds the launch lock of `scope`, which is the runs' sweep or the one run."""

    def __init__(self, scope: Path, stop: StopRequest, preflight: Preflight) -> None:
        self._scope, self._stop, self._preflight = scope, stop, preflight
        self._backlog: Backlog | None = None
        self._compared = False
        self.local = LocalQueue()
        self.started: set[str] = set()  # paths
        self.damaged = preflight.damaged

    @property
    def stop_requested(self) -> bool:
        return self._stop.received is not None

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
        """Prepared runs. Those on SLURM that the site has no room for wait in the backlog."""
        for run, settings in runs:
            if not isinstance(settings, Slurm):
                self.local.add(run, settings)
        if jobs := [(run, settings) for run, settings in runs if isinstance(settings, Slurm)]:
            if self._backlog is None:
                self._backlog = Backlog(self._scope)
                self._backlog.drop_runs_without_jobs(slurm.Queue(slurm.PATIENCE_SECONDS))
            snapshot = jobs[0][0].snapshot(jobs[0][0].manifest().snapshot)
            self._backlog.add(jobs, snapshot)
            if not self._backlog.submit(whole=True, patience=slurm.PATIENCE_SECONDS):
                self._wait_for_queue_slot(self._backlog)

    def pause(self, waited: float, on_slurm: bool) -> None:
        """Tends the local runs until it is time to look again. SLURM is asked ever less often."""
        self._rest(min(1 + waited / 30, _LONGEST_SLURM_POLL_SECONDS) if on_slurm else 0.5)

    def top_up(self) -> None:
        """For a command that goes on submitting: there may be room for the runs that wait."""
        with suppress(slurm.SlurmSilentError):
            if self._backlog and self._backlog.waiting:
                self._backlog.submit()

    def close(self) -> None:
        """Local runs save and exit. SLURM jobs go on."""
        self.local.close()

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

    def _wait_for_queue_slot(self, backlog: Backlog) -> None:
        cause = backlog.refusal or "compute.max_queued is reached"
        say(f"Your other jobs fill the queue, so this waits until it can submit one ({cause})")
        for pause in slurm.pauses(2):
            self._rest(pause)
            if self.stop_requested or backlog.submit(patience=slurm.PATIENCE_SECONDS):
                return

    def _rest(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self.stop_requested:
            self.local.poll()
            time.sleep(_POLL_SECONDS)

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
        if not dispatcher.local.busy:
            stack.close()  # so that others may resume or cancel while we only watch
            if not wait:
                print_table(statuses(runs))
                return stop.exit_code
        began, found = time.monotonic(), []
        with live_table() as show:
            while not dispatcher.stop_requested:
                show(found := statuses(runs))
                watched = [status for status in found if wait and status.alive]
                if not (watched or dispatcher.local.busy):
                    break
                dispatcher.pause(time.monotonic() - began, any(s.job_id for s in found))
    if wait and not stop.received and not any(status.alive for status in found):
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
