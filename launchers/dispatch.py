"""Starts whatever is unfinished among some runs, here or on SLURM, and follows it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rlhydra.config.schema import Config, Slurm
from rlhydra.engine.inputs import check_accepts, check_inputs
from rlhydra.launchers.local.run_queue import LocalQueue
from rlhydra.launchers.roles.signals import StopRequest, stop_signals
from rlhydra.launchers.slurm.submission import check_requests, scripts, submit_runs
from rlhydra.launchers.status import Status, statuses
from rlhydra.launchers.terminal.console import say
from rlhydra.launchers.terminal.status_table import live_table, print_table
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import launch_lock

_POLL_SECONDS = 0.2
_LONGEST_SLURM_POLL_SECONDS = 30.0


def check_runs(configs: Sequence[Config]) -> None:
    """Raises if any of these runs could not start. Writes nothing."""
    for config in configs:
        if config.run_dir is not None:
            check_accepts(RunDirectory(config.run_dir), config)
    # A job's set-up lines may supply an environment that cannot be made here.
    check_inputs([c for c in configs if not (isinstance(c.compute, Slurm) and c.compute.setup)])
    check_requests(configs)


def print_dry_run(configs: Sequence[Config], scope: Path) -> bool:
    """Prints the sbatch scripts instead of running, if any of the configs asks for that."""
    if not any(isinstance(c.compute, Slurm) and c.compute.dry_run for c in configs):
        return False
    say("\n".join(scripts(configs, scope)))
    return True


def prepare_unfinished(configs: Sequence[Config]) -> list[Config]:
    """Readies and returns those that are neither finished nor alive. Hold the launch lock."""
    runs = [RunDirectory.for_config(config) for config in configs]
    alive = {s.path for s in statuses([run for run in runs if run.exists()]) if s.alive}
    ready = []
    for run, config in zip(runs, configs, strict=True):
        if str(run.path) not in alive and not run.is_finished(config):
            with run.lock.held():
                run.prepare(config)
                run.forget_launch()
            ready.append(config)
    return ready


class Dispatcher:
    def __init__(self, scope: Path, stop: StopRequest) -> None:
        self._scope = scope
        self._stop = stop
        self.local = LocalQueue()

    @property
    def stop_requested(self) -> bool:
        return self._stop.received is not None

    def start(self, configs: Sequence[Config]) -> list[Config]:
        """Returns those that needed starting."""
        ready = prepare_unfinished(configs)
        submit_runs(ready, self._scope)
        for config in ready:
            if not isinstance(config.compute, Slurm):
                self.local.add(RunDirectory.for_config(config), config.compute)
        return ready

    def pause(self, waited: float, on_slurm: bool) -> None:
        """Tends the local runs until it is time to look again. SLURM is asked ever less often."""
        seconds = min(1 + waited / 30, _LONGEST_SLURM_POLL_SECONDS) if on_slurm else 0.5
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self.stop_requested:
            self.local.poll()
            time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        """Local runs save and exit. SLURM jobs go on."""
        self.local.stop()
        while self.local.busy:
            self.local.poll()
            time.sleep(_POLL_SECONDS)


@contextmanager
def dispatching(scope: Path, stop: StopRequest) -> Iterator[Dispatcher]:
    with launch_lock(scope).held():
        dispatcher = Dispatcher(scope, stop)
        try:
            yield dispatcher
        finally:
            dispatcher.close()


def launch(configs: Sequence[Config], scope: Path, wait: bool) -> int:
    """`scope` is the runs' sweep, or the one run. Local runs are always waited for."""
    runs = [RunDirectory.for_config(config) for config in configs]
    with stop_signals() as stop, ExitStack() as stack:
        dispatcher = stack.enter_context(dispatching(scope, stop))
        started = dispatcher.start(configs)
        say(f"Started {len(started)} of {len(runs)} runs in {scope}")
        if not dispatcher.local.busy:
            stack.close()  # so that others may resume or cancel while we only watch
            if not wait:
                print_table(statuses(runs))
                return 0
        began = time.monotonic()
        with live_table() as show:
            while not dispatcher.stop_requested:
                show(found := statuses(runs))
                watched = [status for status in found if wait and status.alive]
                if not (watched or dispatcher.local.busy):
                    break
                dispatcher.pause(time.monotonic() - began, any(s.job_id for s in found))
    outcome = report(statuses(runs))
    return stop.exit_code or outcome


def report(found: Sequence[Status]) -> int:
    """Prints how runs ended, and returns the exit code that says so."""
    print_table(found)
    if any(status.status == "failed" for status in found):
        say("The whole error of each failed run is in its run.json.")
        return 1  # even while its job is still leaving the queue
    return 0 if all(status.status == "finished" or status.alive for status in found) else 1


def wants_wait(configs: Sequence[Config]) -> bool:
    return any(not isinstance(c.compute, Slurm) or c.compute.wait for c in configs)
