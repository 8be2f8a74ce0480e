"""python -m rlhydra.train agent=sac env=halfcheetah [-m] [overrides]"""

import faulthandler
import os
import sys

import hydra
import msgspec
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import RunMode
from omegaconf import DictConfig

from hydra_plugins.rlhydra_sweepers import GridSweeper, PbtSweeper, TuneSweeper
from rlhydra.config.composition import CONFIG_MODULE, allow_new_keys, check_choices
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError
from rlhydra.launchers.requested_config import with_original_defaults
from rlhydra.launchers.terminal.console import ignore_closed_output
from rlhydra.launchers.terminal.exits import short_errors


@hydra.main(config_path=f"pkg://{CONFIG_MODULE}", config_name="config", version_base="1.3")
def _train(composed: DictConfig) -> None:
    settings = HydraConfig.get()

    def requested() -> Config:
        overrides = settings.overrides.task
        return with_original_defaults(
            composed, lambda: hydra.compose("config", overrides), overrides
        )

    if settings.mode == RunMode.MULTIRUN:  # our own sweepers start runs without coming here
        from rlhydra.launchers.single import run_for_hydra_launcher

        config = requested()
        run_dir = config.run_dir or settings.runtime.output_dir
        run_for_hydra_launcher(msgspec.structs.replace(config, run_dir=run_dir))
        return
    with short_errors():
        check_choices(GlobalHydra.instance().config_loader(), settings.overrides.task)
        for group, default in (("hydra/launcher", "basic"), ("hydra/sweeper", "grid")):
            if settings.runtime.choices[group] != default:
                raise ConfigError(f"{group}: Hydra ignores it unless you add -m")
        config = requested()
        from rlhydra.launchers.single import launch_one  # after the checks, which need no NumPy

        sys.exit(launch_one(config))


def main() -> None:
    ignore_closed_output()
    faulthandler.enable()  # an environment that crashes the interpreter leaves its traceback
    sys.argv[1:] = allow_new_keys(sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra leaves its errors to short_errors
    for sweeper in (GridSweeper, TuneSweeper, PbtSweeper):  # Hydra misses an editable install
        Plugins.instance().register(sweeper)
    with short_errors():
        _train()


if __name__ == "__main__":
    main()
