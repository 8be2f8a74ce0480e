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
    # However early it has failed, that is the run to step through.
    debugs = any(
        text.startswith(("train.compiler=eager", "train.eager_from=")) for text in overrides
    )
    path = composed.run_dir
    stored = _stored(RunDirectory(path), even_failed=debugs) if isinstance(path, str) else []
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


def _stored(run: RunDirectory, even_failed: bool = False) -> list[StoredRun]:
    with suppress(RunDirectoryError):  # which is reported when it is to start
        if run.exists() and (not (manifest := run.manifest()).failed_at_once or even_failed):
            return [StoredRun(run.stored_values(), manifest.origin)]
    return []
