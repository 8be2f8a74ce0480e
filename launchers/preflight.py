"""What a command finds out about its runs before it writes anything."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

from hydra.core.utils import env_override

from rlhydra.config.parsing import to_plain
from rlhydra.config.schema import Config
from rlhydra.config.secret_references import revealed, secrets_notice
from rlhydra.engine.inputs import InputChecks, check_accepts
from rlhydra.errors import DamagedRunError
from rlhydra.launchers.slurm.controller import controllers_snapshot, in_controller_job
from rlhydra.launchers.slurm.scheduler import check_requests
from rlhydra.launchers.terminal.console import say_once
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
            if config.compute.has_setup:
                continue
            if not _is_finished(config):
                revealed(values)  # raises if a variable is missing
            if inputs:
                with env_override(revealed(config.env_set)):
                    self.inputs.check(config)
            if config.run_dir is not None and not _is_finished(config):
                require_same_data(RunDirectory(config.run_dir), config, self.inputs.data(config))
        check_requests([config.compute for config in sound if not _is_finished(config)])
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


def _is_finished(config: Config) -> bool:
    return config.run_dir is not None and RunDirectory(config.run_dir).is_finished(config)
