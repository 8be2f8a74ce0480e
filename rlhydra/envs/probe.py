"""The checks that need the environment itself, made before any process starts."""

import logging
from contextlib import closing

import numpy as np

from rlhydra.config.catalogue import agents_for
from rlhydra.config.schema import Config, Env
from rlhydra.envs.curriculum import apply_levels, final_levels
from rlhydra.envs.factory import make_env
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError

log = logging.getLogger(__name__)


def time_limit(settings: Env) -> int | None:
    with closing(make_env(settings)) as env:
        return env.spec.max_episode_steps if env.spec else None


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
