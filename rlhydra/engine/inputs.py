"""What a run takes from outside its config, read and checked before any process starts."""

import importlib.metadata
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from rlhydra.buffers.memory import check_replay_fits
from rlhydra.config.schema import Config
from rlhydra.datasets.references import d4rl_references
from rlhydra.envs.probe import probe, time_limit
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError

if TYPE_CHECKING:
    from rlhydra.datasets.selection import Selection


class Inputs(NamedTuple):
    spaces: Spaces
    dataset: "Selection | None"
    reference_returns: tuple[float, float] | None


def read_inputs(config: Config) -> Inputs:
    _require_extras(config)
    references = d4rl_references(config.env.id)
    if not config.has_dataset:
        check_replay_fits(config, spaces := probe(config))
        return Inputs(spaces, None, references)
    from rlhydra.datasets.selection import select  # online runs need not wait for its libraries

    if config.env.absent:
        dataset = select(config, None, None)
    else:
        dataset = select(config, probe(config), time_limit(config.env))
    return Inputs(dataset.spaces, dataset, dataset.table.reference_returns or references)


def try_inputs(config: Config) -> Inputs | None:
    """Refuses a bad config before it has a directory.

    Any other error gives None: it recurs inside the run, which keeps its traceback.
    """
    try:
        return read_inputs(config)
    except ConfigError:
        raise
    except Exception:
        return None


def check_inputs(configs: Sequence[Config]) -> None:
    """Tries each environment and dataset once, however many runs share it."""
    found: dict[str, Inputs | None] = {}
    for config in configs:
        _require_extras(config)
        key = repr((config.env, config.dataset, config.agent.traits))
        if key not in found:
            inputs = try_inputs(config)
            found[key] = inputs and inputs._replace(dataset=None)  # or all would stay in memory
        elif inputs := found[key]:
            check_replay_fits(config, inputs.spaces)


def _require_extras(config: Config) -> None:
    # Not among the config's checks: a stored run must open where W&B is missing.
    if config.logging.wandb.project and not any(importlib.metadata.distributions(name="wandb")):
        raise ConfigError("logging.wandb.project: needs the wandb extra, or `pip install wandb`")
