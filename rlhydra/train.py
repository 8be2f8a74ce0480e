"""python -m rlhydra.train agent=sac env=halfcheetah [-m] [overrides]"""

import copy
import faulthandler
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import cast

import hydra
import msgspec
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from hydra_plugins.rlhydra_sweepers import GridSweeper, PbtSweeper, TuneSweeper
from rlhydra.backend.hydra_patches import check_before_hydra_writes, mend_sorted_ranges
from rlhydra.config import hydra_keys
from rlhydra.config.composition import CONFIG_MODULE, allow_new_keys, check_choices
from rlhydra.config.schema import Config
from rlhydra.errors import RlhydraError
from rlhydra.launchers.requested_config import config_of_one_run
from rlhydra.launchers.terminal.completion import completion_script
from rlhydra.launchers.terminal.exits import short_errors
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.streams import guard_output


class _EndedError(RlhydraError):
    """A run was stopped or has failed, and has said so. Hydra's callbacks expect an exception."""


@hydra.main(config_path=f"pkg://{CONFIG_MODULE}", config_name="config", version_base="1.3")
def _train(composed: DictConfig) -> float | None:
    """Returns the final evaluation's return, which is what a sweeper of Hydra's optimises."""
    settings = cast(DictConfig, HydraConfig.get())
    if settings.mode == RunMode.MULTIRUN:  # our own sweepers start runs without coming here
        from rlhydra.launchers.hydra_task import run_as_hydra_task

        return run_as_hydra_task(lambda: _requested(composed, settings), settings)
    # Hydra calls back only if the task returns or raises, and then adds a line to the error.
    with nullcontext() if settings.callbacks else _short_endings():
        check_choices(GlobalHydra.instance().config_loader(), settings.overrides.task)
        config = _requested(composed, settings)
        if config.compute.on_slurm:
            hydra_keys.refuse_logging(settings)
            if not config.compute.waits:
                hydra_keys.refuse_early_callbacks(settings, "compute.wait=true")
        from rlhydra.launchers.single import launch_one  # after the checks, which need no NumPy

        if settings.callbacks:  # they are told its score, so its folder must be known here
            config = msgspec.structs.replace(
                config, run_dir=str(RunDirectory.for_config(config).path)
            )
        if exit_code := launch_one(config):
            ended = _EndedError(f"{config.run_dir} has not finished")
            ended.exit_code = exit_code
            raise ended
        run = RunDirectory(config.run_dir) if config.run_dir else None
        return run.manifest().eval_return if run and run.exists() else None


def _requested(composed: DictConfig, settings: DictConfig) -> Config:
    hydra_keys.take_keys(own := copy.deepcopy(composed), settings)
    if settings.mode != RunMode.MULTIRUN and settings.run.dir != hydra_keys.UNSET_RUN_DIR:
        hydra_keys.take_run_dir(own, settings.runtime.output_dir)
    return config_of_one_run(own, cast(list[str], OmegaConf.to_container(settings.overrides.task)))


@contextmanager
def _short_endings() -> Iterator[None]:
    with short_errors():
        try:
            yield
        except _EndedError as ended:
            sys.exit(ended.exit_code)


def main() -> None:
    guard_output()
    faulthandler.enable()  # an environment that crashes the interpreter leaves its traceback
    sys.argv[1:] = allow_new_keys(sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra leaves its errors to short_errors
    for sweeper in (GridSweeper, TuneSweeper, PbtSweeper):  # Hydra misses an editable install
        Plugins.instance().register(sweeper)
    mend_sorted_ranges()
    check_before_hydra_writes(hydra_keys.check_command)
    with _short_endings():
        if script := completion_script(sys.argv[1:]):
            print(script)
        else:
            _train()


if __name__ == "__main__":
    main()
