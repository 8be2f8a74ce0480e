"""Short runs on the environments of careless_envs.py."""

import signal

from support import (
    configure,
    tiny,
    train,
)
from warm_start import exit_code

from rlhydra.envs.probe import inspect_env

MARKED = "env.eval_kwargs.evaluation=true"


def env(name, **kwargs):
    keys = (f"env.kwargs.{key}={value}".replace(" ", "") for key, value in kwargs.items())
    return (f"env.id=careless_envs:{name}-v0", *keys)


def warnings_of(*settings):
    return inspect_env(configure(*settings)).warnings


def killed_and_resumed(*settings, at, then=()):
    arguments = tiny(*settings, MARKED, "checkpoint.every_seconds=0")
    assert exit_code(*arguments, FAULT=f"{at}:self-SIGKILL") == -signal.SIGKILL
    return train(*settings, MARKED, *then)
