"""python -m rlhydra.train agent=sac env=halfcheetah [overrides]"""

import os
import sys

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from rlhydra.cli.exits import short_errors
from rlhydra.config.composition import CONFIG_MODULE, allow_new_keys, from_hydra


@hydra.main(config_path=f"pkg://{CONFIG_MODULE}", config_name="config", version_base="1.3")
def _train(composed: DictConfig) -> None:
    with short_errors():
        config = from_hydra(composed, HydraConfig.get().overrides.task)
        from rlhydra.launchers.learner import run_here  # after the checks, which need no NumPy

        sys.exit(run_here(config))


def main() -> None:
    sys.argv[1:] = allow_new_keys(sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra leaves its errors to short_errors
    with short_errors():
        _train()


if __name__ == "__main__":
    main()
