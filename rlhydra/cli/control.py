"""status, resume and cancel, for a run, a sweep or a folder of those."""

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from rlhydra.errors import ConfigError, DamagedRunError
from rlhydra.launchers.status import Status, any_under_way, controller_status, statuses
from rlhydra.launchers.terminal.console import say
from rlhydra.launchers.terminal.status_table import live_table, print_table
from rlhydra.runs.population import Population
from rlhydra.runs.sweep import find_runs, runs_in, scope_of, sweep_description
from rlhydra.system import slurm


def status(directory: Path, json: bool, watch: bool) -> int:
    found, controller = _look(directory)
    if watch and json:
        raise ConfigError("--watch: shows a table, so it does not go with --json")
    if watch:
        with live_table() as show:
            for pause in slurm.pauses(
                2, 30 if any(one.job_id for one in found) or controller else 2
            ):
                if not any_under_way([*found, *filter(None, [controller])]):
                    break
                show(found)
                time.sleep(pause)
                found, controller = _look(directory)
    if json:
        say(msgspec.json.format(msgspec.json.encode(found)).decode())
    else:
        _show(found, controller)
        if (population := Population.read(directory)) and population.winner is None:
            say(
                f"The population is in generation {len(population.generations)}, and a member is "
                "finished whenever one ends. If its command has stopped, use rlhydra resume."
            )
    return 0


def resume(directory: Path, wait: bool, allow: Sequence[str]) -> int:
    from rlhydra.config.risks import allowing
    from rlhydra.launchers.dispatch import launch  # status has no use for these
    from rlhydra.launchers.preflight import Preflight
    from rlhydra.launchers.stored_command import sweep_command

    description = sweep_description(directory)
    if description.get("kind") in ("search", "population"):  # only its command knows what is left
        if Path(folder := description["working_directory"]).is_dir():
            os.chdir(folder)
        words = [*sweep_command(directory), *([f"allow=[{','.join(allow)}]"] if allow else [])]
        os.execv(sys.executable, [sys.executable, "-m", "rlhydra.train", *words])
    preflight, configs = Preflight(), []
    for folder in sorted({run.path.parent for run in find_runs(directory)}):
        if directory in folder.parents:
            say(f"Not resumed: the runs in {folder}. Name that folder to resume them.")
    for run in runs_in(directory):
        try:
            run.reach_users_modules()
            configs.append(allowing(run.config_to_resume(), allow))
        except DamagedRunError as error:
            preflight.damaged.append(str(error))
    if not configs:
        raise DamagedRunError("\n".join(preflight.damaged) or f"{directory} has no runs of its own")
    return launch(preflight.check(configs, inputs=False), scope_of(directory), wait, preflight)


def cancel(directory: Path, timeout: float) -> int:
    from rlhydra.launchers.cancel import cancel as cancel_runs

    cancel_runs(directory, timeout)
    found, controller = _look(directory)
    _show(found, controller)
    return int(any(status.alive for status in found))


def _look(directory: Path) -> tuple[list[Status], Status | None]:
    queue = slurm.Queue()
    found = statuses(find_runs(directory), queue=queue)
    for one in found:
        if one.path != str(directory):
            one.name = os.path.relpath(one.path, directory)
    return found, controller_status(directory, queue)


def _show(found: Sequence[Status], controller: Status | None) -> None:
    print_table(found)
    if controller:
        note = f": {controller.note}" if controller.note else ""
        say(f"The controller, job {controller.job_id}: {controller.status}{note}")
