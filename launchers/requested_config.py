"""The config that a command asks for, given the runs that it goes on with."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from omegaconf import DictConfig

from rlhydra.config.composition import composing, from_hydra
from rlhydra.config.schema import Config
from rlhydra.config.stored_defaults import StoredRun, kind_of
from rlhydra.errors import RunDirectoryError
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.migrate import origin_in_sweep
from rlhydra.runs.sweep import runs_in, sweep_description
from rlhydra.system.files import Location


def requested_config(overrides: Sequence[str], config_dir: Location | None = None) -> Config:
    with composing(overrides, config_dir) as composed:
        return config_of_one_run(composed, overrides)


def config_of_one_run(composed: DictConfig, overrides: Sequence[str]) -> Config:
    stored = _stored(RunDirectory(composed.run_dir)) if isinstance(composed.run_dir, str) else []
    return from_hydra(composed, overrides, stored, resuming=bool(stored))


def runs_to_follow(sweep: Path, groups: Collection[str]) -> list[StoredRun]:
    """One for each way in which the sweep's runs were composed."""
    arguments, found = sweep_description(sweep).get("earlier_arguments", []), {}
    for run in runs_in(sweep):
        for values, origin in _stored(run):
            if origin.files is None:
                origin = origin_in_sweep(run.path.name, arguments, groups)
            found[repr((vars(origin), kind_of(values)))] = StoredRun(values, origin)
    return list(found.values())


def _stored(run: RunDirectory) -> list[StoredRun]:
    with suppress(RunDirectoryError):  # which is reported when it is to start
        if run.exists() and not (manifest := run.manifest()).failed_at_once:
            return [StoredRun(run.stored_values(), manifest.origin)]
    return []
