"""A sweep over every combination of values."""

import functools
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from omegaconf import open_dict
from submitit.core.utils import FailedJobError, UncompletedJobError

from rlhydra.config import hydra_keys
from rlhydra.config.composition import key_of
from rlhydra.config.limits import MAX_RUNS
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError, SlurmError
from rlhydra.launchers.dispatch import dispatching, launch, report
from rlhydra.launchers.hydra_task import NO_SECOND_LAUNCHER
from rlhydra.launchers.preflight import Preflight
from rlhydra.launchers.signals import StopRequest
from rlhydra.launchers.slurm.scheduler import print_dry_run
from rlhydra.launchers.status import statuses
from rlhydra.launchers.stored_command import as_override
from rlhydra.launchers.sweeps.naming import checked_name, directory_name, place
from rlhydra.launchers.sweeps.planning import Planner
from rlhydra.launchers.terminal.console import say
from rlhydra.runs.directory import RunDirectory
from rlhydra.system import slurm

_ALWAYS_NAMED = {"agent", "env", "experiment"}


def sweep(planner: Planner, settings: dict[str, Any]) -> int:
    if settings:
        raise ConfigError(f"hydra.sweeper.{next(iter(settings))}: no such key")
    for override in planner.overrides:
        if override.is_interval_sweep():
            raise ConfigError(f"{override.input_line}: an interval needs hydra/sweeper=tune")
    _check_size(planner)
    [combinations] = BasicSweeper.split_arguments(planner.overrides, None)
    if not combinations:
        raise ConfigError("The sweep has no runs: one of its ranges or globs is empty")
    named = _ALWAYS_NAMED | {
        key_of(override.get_key_element())
        for override in planner.overrides
        if override.is_sweep_override()
    }
    configs = [planner.compose(overrides) for overrides in combinations]
    names = [
        directory_name(
            {key_of(text): text.partition("=")[2] for text in overrides if key_of(text) in named}
            | {"seed": str(config.seed)}
        )
        for overrides, config in zip(combinations, configs, strict=True)
    ]
    if hydra_keys.names_subdirs(planner.master.hydra):
        names = [_subdir(planner, *task) for task in enumerate(combinations)]
    if not (wait := any(config.compute.waits for config in configs)):
        hydra_keys.refuse_early_callbacks(planner.master.hydra, "compute.wait=true")
    configs = place(configs, names, planner.path)
    if print_dry_run(configs, planner.path):
        return 0
    planner.check_directory("grid")
    if planner.foreign_launcher:
        return _hand_to_hydra(planner, configs, combinations)
    sound = (preflight := Preflight()).check(configs)
    describe = functools.partial(planner.describe, "grid", configs)
    return launch(sound, planner.path, wait, preflight, describe)


def _subdir(planner: Planner, number: int, overrides: Sequence[str]) -> str:
    """The user's `hydra.sweep.subdir`, as Hydra's own launcher would resolve it."""
    whole = planner.context.config_loader.load_sweep_config(planner.master, list(overrides))
    with open_dict(whole):
        whole.hydra.job.id = whole.hydra.job.num = number
    HydraConfig.instance().set_config(whole)
    return checked_name(str(whole.hydra.sweep.subdir))


def _check_size(planner: Planner) -> None:
    counts = {
        override.key_or_group: sum(1 for _ in islice(_values(override), MAX_RUNS + 1))
        for override in planner.overrides
        if override.is_sweep_override()
    }
    if math.prod(counts.values()) > MAX_RUNS:
        raise ConfigError(f"{', '.join(counts)}: a sweep may have at most {MAX_RUNS:,} runs")


def _values(override: Any) -> Iterator[Any]:
    """Lazily, also for a range that is to be shuffled."""
    return override.value().range() if override.is_range_sweep() else override.sweep_iterator()


def _hand_to_hydra(planner: Planner, configs: list[Config], overrides: Sequence[list[str]]) -> int:
    if any(config.compute.on_slurm for config in configs):
        raise ConfigError(NO_SECOND_LAUNCHER)
    if planner.foreign_launcher == "submitit_slurm":
        slurm.call("sbatch", "--version")
    sound = (preflight := Preflight()).check(configs)
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=planner.context, task_function=planner.task, config=planner.master
    )
    with dispatching(planner.path, StopRequest(), preflight) as dispatcher:
        planner.describe("grid", configs)
        ready = {config.run_dir for config in dispatcher.prepare(sound)}
        # Hydra would make a numbered folder for each task, and read the clock again in the job.
        place_task = [as_override("hydra.sweep.dir", planner.path), "hydra.sweep.subdir=."]
        tasks = [
            [*texts, *place_task, as_override("run_dir", config.run_dir or "")]
            for texts, config in zip(overrides, configs, strict=True)
            if config.run_dir in ready
        ]
        say(f"Started {len(tasks)} of {len(configs)} runs in {planner.path}")
        try:
            if tasks:
                launcher.launch(tasks, initial_job_idx=0)
        except (FailedJobError, UncompletedJobError) as error:
            raise SlurmError(str(error)) from None
    return report(statuses([RunDirectory.for_config(config) for config in configs]))
