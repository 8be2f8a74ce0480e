"""The checks that need the environment itself, made before any process starts."""

import logging
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from rlhydra.config.catalogue import agents_for
from rlhydra.config.schema import Config
from rlhydra.envs.curriculum import apply_levels, final_levels
from rlhydra.envs.factory import make_env
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError

log = logging.getLogger(__name__)


def check_envs(configs: Sequence[Config]) -> list[Spaces | None]:
    """Refuses a bad config before it has a directory, making each environment only once.

    Any other error gives None: it recurs inside the run, which keeps its traceback.
    """
    found: dict[str, Spaces | None] = {}
    keys = [repr((config.env, config.agent.traits)) for config in configs]
    for key, config in zip(keys, configs, strict=True):
        try:
            found[key] = found[key] if key in found else probe(config)
        except ConfigError:
            raise
        except Exception:
            found[key] = None
    return [found[key] for key in keys]


def probe(config: Config) -> Spaces:
    with closing(make_env(config.env)) as env:
        spaces = Spaces.of(env)
        if spaces.action.kind not in config.agent.traits.actions:
            raise ConfigError(
                f"agent={config.agent.name} cannot serve the {spaces.action.kind} actions "
                f"of {config.env.name}; these agents can: "
                + ", ".join(agents_for(spaces.action.kind))
            )
        apply_levels(env, final_levels(config.env.curriculum))
        if config.env.replayable:
            once, again = (spaces.split(env.reset(seed=0)[0]) for _ in range(2))
            if not all(map(np.array_equal, once, again)):
                log.warning(
                    "%s gives different observations for the same reset(seed=...), so this run "
                    "cannot be reproduced. Draw random numbers from self.np_random.",
                    config.env.name,
                )
    if config.env.eval_kwargs:
        with closing(make_env(config.env, evaluation=True)) as env:
            if Spaces.of(env) != spaces:
                raise ConfigError("env.eval_kwargs: these change the observation or action space")
    return spaces
