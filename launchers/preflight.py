"""What a command finds out about its runs before it writes anything."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hydra.core.utils import env_override

from rlhydra.config.parsing import to_plain
from rlhydra.config.schema import Config, Slurm, SlurmDistributed
from rlhydra.config.secret_references import revealed, secrets_notice
from rlhydra.engine.inputs import InputChecks, check_accepts
from rlhydra.errors import ConfigError, DamagedRunError
from rlhydra.launchers.slurm.backlog import Backlog
from rlhydra.launchers.slurm.controller import controllers_snapshot, in_controller_job
from rlhydra.launchers.slurm.pool import worker_request
from rlhydra.launchers.slurm.sbatch import QueueFullError, Request
from rlhydra.launchers.terminal.console import say, say_once
from rlhydra.runs.data_changes import expect_data, require_same_data
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.snapshot import Snapshot
from rlhydra.runs.sources import Sources


class Preflight:
    """It also reads the user's code, so that all of the command's runs get the same version."""

    def __init__(self) -> None:
        self.asked_at = time.time()
        self.inputs = InputChecks()
        self.damaged: list[str] = []  # why runs have been left out
        self._sources: dict[tuple[str, ...], Sources] = {}
        self._stored: dict[tuple[int, int, Path], Snapshot] = {}

    def check(self, configs: Sequence[Config], inputs: bool = True) -> list[Config]:
        """Raises if any could not start, unless it is a damaged one. Returns the others."""
        sound = [config for config in configs if self.accepts(config)]
        if configs and not sound:
            raise DamagedRunError("\n".join(self.damaged))
        for config in sound:
            self.sources(config)
            say_once(secrets_notice(values := to_plain(config)))
            # A job's set-up lines may supply an environment that cannot be made here.
            if isinstance(config.compute, Slurm) and config.compute.setup:
                continue
            if not _is_finished(config):
                revealed(values)  # raises if a variable is missing
            if inputs:
                with env_override(revealed(config.env_set)):
                    self.inputs.check(config)
            if config.run_dir is not None and not _is_finished(config):
                require_same_data(RunDirectory(config.run_dir), config, self.inputs.data(config))
        check_requests(_requests([c for c in sound if not _is_finished(c)], Path(), whole=False))
        return sound

    def expect_data(self, run: RunDirectory, config: Config) -> None:
        """Records what a prepared run is to find when it starts."""
        found, written, sources = (
            self.inputs.data(config),
            self.inputs.written(config),
            self.sources(config),
        )
        models = sources.models if sources else ()
        expect_data(run, config, found, models, written, int(self.asked_at * 1e9))

    def accepts(self, config: Config) -> bool:
        try:
            if config.run_dir is not None:
                check_accepts(RunDirectory(config.run_dir), config)
        except DamagedRunError as error:
            self.damaged.append(str(error))
            return False
        return True

    def sources(self, config: Config) -> Sources | None:
        """The working copy, as the run's processes would find it."""
        if not config.checkpoint.code or in_controller_job():
            return None
        run = RunDirectory(config.run_dir) if config.run_dir else None
        first, *others = run.users_folders() if run and run.exists() else [str(Path.cwd())]
        # A new run has no others, and must still share its snapshot with one that is resumed.
        key = (first, *(folder for folder in others if folder not in (first, *sys.path)))
        if key not in self._sources:
            self._sources[key] = Sources([first, *sys.path, *others])
        return self._sources[key].add(to_plain(config))

    def snapshot(self, config: Config, scope: Path) -> Snapshot | None:
        """Stores the code. Call `sources` for all runs first, or they get several files."""
        if (sources := self.sources(config)) is None:
            return controllers_snapshot() if config.checkpoint.code else None
        if (key := (id(sources), len(sources.digests), scope)) not in self._stored:
            self._stored[key] = Snapshot.store(sources, scope)
        return self._stored[key]


def check_requests(requests: Sequence[Request]) -> None:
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
    if not any(isinstance(c.compute, Slurm) and c.compute.dry_run for c in configs):
        return False
    requests = [*more, *_requests(configs, scope, whole=True)]
    say("\n".join(request.script() for request in requests))
    return True


def _is_finished(config: Config) -> bool:
    return config.run_dir is not None and RunDirectory(config.run_dir).is_finished(config)


def _requests(configs: Sequence[Config], scope: Path, whole: bool) -> list[Request]:
    """One for each kind of job, the workers' too: of one job, or of its `whole` array."""
    alike: dict[str, list[Config]] = {}
    for config in configs:
        alike.setdefault(repr(config.compute), []).append(config)
    requests = []
    for first, *others in alike.values():
        if isinstance(settings := first.compute, Slurm):
            jobs = 1 + whole * len(others) // settings.runs_per_job
            requests.append(Backlog(scope).request(settings, jobs))
        if isinstance(settings, SlurmDistributed):
            run = RunDirectory(first.run_dir or scope)
            requests.append(worker_request(settings, run, count=settings.workers if whole else 1))
    return requests
