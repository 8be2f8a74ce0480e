"""What a search and a population share: a command that goes on starting runs, here or in a job."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from rlhydra.config.hydra_keys import names_subdirs, refuse_early_callbacks
from rlhydra.config.parsing import convert
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError, RunDirectoryError
from rlhydra.launchers.dispatch import CommandStopped, Strategy, dispatching
from rlhydra.launchers.preflight import Preflight
from rlhydra.launchers.signals import stop_signals
from rlhydra.launchers.slurm.controller import (
    ControllerSettings,
    controller_request,
    in_controller_job,
)
from rlhydra.launchers.slurm.scheduler import print_dry_run
from rlhydra.launchers.status import controller_status
from rlhydra.launchers.sweeps.planning import Planner
from rlhydra.launchers.terminal.console import say
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.launch_record import LaunchRecord
from rlhydra.runs.sweep import launch_lock
from rlhydra.system import slurm


def split_settings(values: dict[str, Any]) -> tuple[dict[str, Any], ControllerSettings]:
    """The sweeper's own keys, and those of its controller, on which no result depends."""
    own: Any = OmegaConf.to_container(OmegaConf.create(values))
    return own, convert(own.pop("controller", {}), ControllerSettings, "hydra.sweeper.controller.")


def steer(
    planner: Planner,
    kind: str,
    samples: Sequence[Config],
    controller: ControllerSettings,
    make: Callable[[], Strategy],
) -> int:
    """`samples` stand for its runs. `make` is called once the sweep's launch lock is held."""
    path, first = planner.path, samples[0]
    if planner.foreign_launcher:
        raise ConfigError(f"hydra/launcher: a {kind} runs on SLURM with compute=slurm instead")
    if names_subdirs(planner.master.hydra):
        raise ConfigError(f"hydra.sweep.subdir: a {kind} names its runs itself")
    if controller.job and not in_controller_job():
        refuse_early_callbacks(planner.master.hydra, "hydra.sweeper.controller.job=false")
    if not controller.job and controller != ControllerSettings():
        raise ConfigError("hydra.sweeper.controller: its other keys need job=true")
    detaches = controller.job and not in_controller_job()
    requests = [controller_request(controller, first.compute, path)] if detaches else []
    if print_dry_run([first], path, requests):
        return 0
    planner.check_directory(kind)
    if not in_controller_job():
        earlier = controller_status(path, slurm.Queue(slurm.PATIENCE_SECONDS))
        if earlier and earlier.alive:
            raise RunDirectoryError(f"{path} is in use by its controller, job {earlier.job_id}")
    (preflight := Preflight()).check(samples)
    for source in {sample.init.run for sample in samples if sample.init.replay}:
        RunDirectory(str(source)).note_taker(path)  # for the runs that it has yet to make
    if detaches:
        requests[0].check()
        return _detach(planner, kind, first, controller, preflight)
    with stop_signals() as stop, dispatching(path, stop, preflight) as dispatcher:
        if not in_controller_job():
            planner.describe(kind)
            LaunchRecord(path).forget_launch(preflight.asked_at)
        with suppress(CommandStopped):
            dispatcher.follow(make())
            return 0
    say(f"The {kind} was stopped. Repeat the command, or use rlhydra resume, to go on.")
    return stop.exit_code


def _detach(
    planner: Planner, kind: str, first: Config, controller: ControllerSettings, preflight: Preflight
) -> int:
    path = planner.path
    if sources := preflight.sources(first):
        for folder in planner.config_folders():
            sources.add_configs(Path(folder).resolve())
    with launch_lock(path).held():
        planner.describe(kind)
        LaunchRecord(path).forget_launch(preflight.asked_at)
        snapshot = preflight.snapshot(first, path)
    request = controller_request(controller, first.compute, path, snapshot)
    LaunchRecord(path).record_job(job := request.submit())
    say(f"Job {job.id} runs the {kind} in {path}. Follow it with rlhydra status.")
    return 0
